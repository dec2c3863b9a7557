#include "ranks/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"

namespace draftgraph {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

struct Address {
  sockaddr_storage storage{};
  socklen_t size = 0;

  int family() const { return storage.ss_family; }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  sockaddr_in& v4() { return reinterpret_cast<sockaddr_in&>(storage); }
  sockaddr_in6& v6() { return reinterpret_cast<sockaddr_in6&>(storage); }

  static Address of(int descriptor) {
    Address address{.size = sizeof(sockaddr_storage)};
    getsockname(descriptor, address.get(), &address.size);
    return address;
  }

  void narrow_wildcard() {
    if (family() == AF_INET && v4().sin_addr.s_addr == INADDR_ANY)
      v4().sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (family() == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&v6().sin6_addr))
      v6().sin6_addr = in6addr_loopback;
  }
};

struct OpenDescriptors {
  std::mutex mutex;
  std::set<int> numbers;

  // Never destroyed, since a socket may outlast the exit's destructors.
  static OpenDescriptors& all() {
    static auto& instance = *[] {
      pthread_atfork([] { all().mutex.lock(); }, [] { all().mutex.unlock(); }, close_in_child);
      return new OpenDescriptors;
    }();
    return instance;
  }

  static void close_in_child() {
    for (const int descriptor : std::exchange(all().numbers, {})) close(descriptor);
    all().mutex.unlock();
  }
};

std::vector<Address> resolve(const Endpoint& endpoint) {
  Address address;
  if (!endpoint.local_name.empty()) {
    sockaddr_un local{.sun_family = AF_UNIX};
    endpoint.local_name.copy(local.sun_path + 1, sizeof(local.sun_path) - 1);
    std::memcpy(&address.storage, &local, address.size = sizeof(local));
    return {address};
  }
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int status =
      getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &hints, &first);
  if (status != 0) {
    fail(ErrorCode::InvalidInput, "cannot look up the address '", endpoint.host,
         "': ", gai_strerror(status));
  }
  std::vector<Address> addresses;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    std::memcpy(&address.storage, each->ai_addr, address.size = each->ai_addrlen);
    address.narrow_wildcard();
    addresses.push_back(address);
  }
  freeaddrinfo(first);
  return addresses;
}

int open_descriptor(int family) {
  return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

void set_option(int descriptor, int level, int option, int value) {
  setsockopt(descriptor, level, option, &value, sizeof(value));
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

const std::string& machine_identity() {
  static const std::string kIdentity = [] {
    std::string boot;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    return host_name() + " " + boot;
  }();
  return kIdentity;
}

std::string Endpoint::text() const {
  return local_name.empty() ? concat(host, " port ", port) : "this machine's meeting point";
}

Socket::Socket(int descriptor) : descriptor_(descriptor), process_(this_process()) {
  if (!is_open()) return;
  const std::scoped_lock lock(OpenDescriptors::all().mutex);
  OpenDescriptors::all().numbers.insert(descriptor);
}

Socket::Socket(Socket&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), process_(other.process_) {}

Socket& Socket::operator=(Socket&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(process_, other.process_);
  return *this;
}

Socket::~Socket() {
  if (!is_open()) return;
  const std::scoped_lock lock(OpenDescriptors::all().mutex);
  OpenDescriptors::all().numbers.erase(descriptor_);
  close(descriptor_);
}

int Socket::descriptor() const { return process_ == this_process() ? descriptor_ : -1; }

Socket Socket::listen(const Endpoint& at) {
  int failure = 0;
  for (Address& address : resolve(at)) {
    Socket socket(open_descriptor(address.family()));
    set_option(socket.descriptor_, SOL_SOCKET, SO_REUSEADDR, 1);
    // Or a wildcard could be spelt as an IPv4 address inside an IPv6 one.
    if (address.family() == AF_INET6) set_option(socket.descriptor_, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    if (bind(socket.descriptor_, address.get(), address.size) == 0 &&
        ::listen(socket.descriptor_, SOMAXCONN) == 0) {
      return socket;
    }
    failure = errno;
    if (failure == EADDRINUSE) break;  // peers would reach whoever has it
  }
  fail(ErrorCode::InvalidInput, "cannot listen at ", at.text(), ": ",
       std::generic_category().message(failure),
       failure == EADDRNOTAVAIL ? "; set DRAFTGRAPH_ADDRESS to an address of this machine" : "");
}

Socket Socket::connect(const Endpoint& to, Limit limit) {
  std::vector<Address> addresses = resolve(to);
  for (; Clock::now() < limit; std::this_thread::sleep_for(20ms)) {
    for (Address& address : addresses) {
      Socket socket(open_descriptor(address.family()));
      int failure = ::connect(socket.descriptor_, address.get(), address.size) == 0 ? 0 : errno;
      socklen_t size = sizeof(failure);
      // One address that never answers must leave time for the others.
      if (failure == EINPROGRESS && socket.await(POLLOUT, std::min(limit, Clock::now() + 3s))) {
        getsockopt(socket.descriptor_, SOL_SOCKET, SO_ERROR, &failure, &size);
      }
      if (failure != 0) continue;
      set_option(socket.descriptor_, IPPROTO_TCP, TCP_NODELAY, 1);
      return socket;
    }
  }
  return {};
}

Socket Socket::accept(Limit limit) const {
  while (Clock::now() < limit && await(POLLIN, limit)) {
    Socket socket(accept4(descriptor_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket.is_open()) continue;
    set_option(socket.descriptor_, IPPROTO_TCP, TCP_NODELAY, 1);
    return socket;
  }
  return {};
}

Endpoint Socket::place() const {
  Address address = Address::of(descriptor_);
  if (address.family() == AF_UNIX) return {.local_name = "?"};
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(address.get(), address.size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  return {host.data(), ntohs(address.v4().sin_port)};
}

bool Socket::is_on_loopback() const {
  const std::string host = place().host;
  return host.starts_with("127.") || host == "::1";
}

bool Socket::may_be_same_user() const {
  if (Address::of(descriptor_).family() != AF_UNIX) return true;
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(descriptor_, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

bool Socket::await(short events, Limit limit) const {
  pollfd watched{descriptor_, events, 0};
  do {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(limit - Clock::now());
    if (poll(&watched, 1, static_cast<int>(std::max(left, 0ms).count())) > 0) return true;
  } while (Clock::now() < limit);
  return false;
}

std::optional<std::size_t> Socket::write_some(std::string_view bytes) const {
  const ssize_t sent = ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (sent >= 0) return sent;
  return would_block() ? std::optional<std::size_t>(0) : std::nullopt;
}

std::optional<std::size_t> Socket::read_some(std::string& appended_to, std::size_t most) const {
  std::array<char, 65536> chunk;
  const ssize_t count = recv(descriptor_, chunk.data(), std::min(most, chunk.size()), 0);
  if (count < 0 && would_block()) return 0;
  if (count <= 0) return {};
  appended_to.append(chunk.data(), count);
  return count;
}

bool Socket::send(const std::string& text, Limit limit) const {
  const auto size = static_cast<std::uint32_t>(text.size());
  const std::string frame = std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + text;
  for (std::string_view left = frame; !left.empty();) {
    const std::optional<std::size_t> sent = await(POLLOUT, limit) ? write_some(left) : std::nullopt;
    if (!sent) return false;
    left.remove_prefix(*sent);
  }
  return true;
}

bool Socket::read_exactly(std::string& bytes, std::size_t count, Limit limit) const {
  for (bytes.clear(); bytes.size() < count;) {
    if (!await(POLLIN, limit) || !read_some(bytes, count - bytes.size())) return false;
  }
  return true;
}

std::optional<std::string> Socket::receive(Limit limit) const {
  constexpr std::uint32_t kLongest = 1 << 16;
  std::string bytes;
  std::uint32_t size = 0;
  if (!read_exactly(bytes, sizeof(size), limit)) return {};
  std::memcpy(&size, bytes.data(), sizeof(size));
  if (size > kLongest || !read_exactly(bytes, size, limit)) return {};
  return bytes;
}

}  // namespace draftgraph
