// Stream sockets whose every wait has a limit.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace draftgraph {

// Differs between machines, and between containers with names of their own.
const std::string& machine_identity();
std::string host_name();

struct Endpoint {
  std::string host;
  int port = 0;
  std::string local_name;  // if not empty, an abstract Unix socket instead

  std::string text() const;
};

class Socket {
 public:
  using Limit = std::chrono::steady_clock::time_point;

  Socket() = default;
  Socket(Socket&& other) noexcept;
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  // On loopback alone if that is where `at` is, and otherwise on every interface. Port 0 is any.
  static Socket listen(const Endpoint& at);
  // Tries until `limit`, since the other side may not be listening yet. Closed if it never is.
  static Socket connect(const Endpoint& to, Limit limit);
  // Closed if nobody came.
  Socket accept(Limit limit) const;

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  int port() const;

  // These never wait. They return how many bytes moved, or nothing if the connection has ended.
  std::optional<std::size_t> write_some(std::string_view bytes) const;
  std::optional<std::size_t> read_some(std::string& appended_to, std::size_t most) const;

  // Short strings, for start-up. They fail if the connection ends or the limit passes.
  bool send(const std::string& text, Limit limit) const;
  std::optional<std::string> receive(Limit limit) const;

 private:
  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  bool await(short events, Limit limit) const;
  bool read_exactly(std::string& bytes, std::size_t count, Limit limit) const;

  int descriptor_ = -1;
};

// Connects to `rank` of a group, and introduces the caller as `own_rank`. Throws if it cannot.
Socket call_rank(int rank, const Endpoint& at, const std::string& password, int own_rank,
                 Socket::Limit limit);
// Fills every place of `sockets` from `first` on with that rank's call. Others are hung up on.
void answer_ranks(const Socket& listener, const std::string& password, int first,
                  std::vector<Socket>& sockets, Socket::Limit limit);

}  // namespace draftgraph
