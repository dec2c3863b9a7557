#include "ranks/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <system_error>
#include <thread>
#include <utility>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

struct Address {
  sockaddr_storage storage{};
  socklen_t size = 0;

  int family() const { return storage.ss_family; }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

std::vector<Address> resolve(const Endpoint& endpoint, bool every_interface) {
  Address address;
  if (!endpoint.local_name.empty()) {
    sockaddr_un local{.sun_family = AF_UNIX};
    endpoint.local_name.copy(local.sun_path + 1, sizeof(local.sun_path) - 1);
    std::memcpy(&address.storage, &local, address.size = sizeof(local));
    return {address};
  }
  const addrinfo hints{.ai_flags = every_interface ? AI_PASSIVE : 0, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int status = getaddrinfo(every_interface ? nullptr : endpoint.host.c_str(),
                                 std::to_string(endpoint.port).c_str(), &hints, &first);
  if (status != 0) {
    fail(ErrorCode::InvalidInput, "cannot look up the address '", endpoint.host,
         "': ", gai_strerror(status));
  }
  std::vector<Address> addresses;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    std::memcpy(&address.storage, each->ai_addr, address.size = each->ai_addrlen);
    addresses.push_back(address);
  }
  freeaddrinfo(first);
  // An IPv6 listener on every interface takes IPv4 too.
  if (every_interface) std::ranges::sort(addresses, std::greater(), &Address::family);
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

Socket::Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

Socket& Socket::operator=(Socket&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

Socket::~Socket() {
  if (is_open()) close(descriptor_);
}

Socket Socket::listen(const Endpoint& at) {
  const bool on_loopback = at.host == "localhost" || at.host == "127.0.0.1" || at.host == "::1";
  int failure = 0;
  for (Address& address : resolve(at, !on_loopback)) {
    Socket socket(open_descriptor(address.family()));
    set_option(socket.descriptor_, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address.family() == AF_INET6) set_option(socket.descriptor_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(socket.descriptor_, address.get(), address.size) == 0 &&
        ::listen(socket.descriptor_, SOMAXCONN) == 0) {
      return socket;
    }
    failure = errno;
    if (failure == EADDRINUSE) break;  // peers would reach whoever has it
  }
  fail(ErrorCode::InvalidInput, "cannot listen at ", at.text(), ": ",
       std::generic_category().message(failure));
}

Socket Socket::connect(const Endpoint& to, Limit limit) {
  std::vector<Address> addresses = resolve(to, false);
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

int Socket::port() const {
  Address address{.size = sizeof(sockaddr_storage)};
  getsockname(descriptor_, address.get(), &address.size);
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  return ntohs(reinterpret_cast<const sockaddr_in*>(&address.storage)->sin_port);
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

Socket call_rank(int rank, const Endpoint& at, const std::string& password, int own_rank,
                 Socket::Limit limit) {
  Socket socket = Socket::connect(at, limit);
  if (socket.is_open() && socket.send(concat(password, " ", own_rank), limit)) return socket;
  throw Error(ErrorCode::Timeout,
              concat("rank ", own_rank, " could not reach rank ", rank, " at ", at.text(),
                     " before the deadline; check that it is running, and that the address is "
                     "one that this machine can reach"),
              rank);
}

void answer_ranks(const Socket& listener, const std::string& password, int first,
                  std::vector<Socket>& sockets, Socket::Limit limit) {
  std::map<std::string, int> expected;
  for (int rank = first; rank < std::ssize(sockets); ++rank) {
    expected[concat(password, " ", rank)] = rank;
  }
  while (!expected.empty()) {
    Socket caller = listener.accept(limit);
    if (!caller.is_open()) {
      const int missing = expected.begin()->second;
      throw Error(
          ErrorCode::Timeout,
          concat("rank ", missing, " of ", sockets.size(), " did not connect to rank ", first - 1,
                 " before the deadline; check that it is running, with the ", "same world size"),
          missing);
    }
    const auto known =
        expected.extract(caller.receive(std::min(limit, Clock::now() + 3s)).value_or(""));
    if (known) sockets[known.mapped()] = std::move(caller);
  }
}

}  // namespace draftgraph
