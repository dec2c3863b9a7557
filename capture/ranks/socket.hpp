// Stream sockets whose every wait has a limit.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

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

// A forked child finds every one closed, so that it can neither speak for its parent nor hide its
// death.
class Socket {
 public:
  using Limit = std::chrono::steady_clock::time_point;

  Socket() = default;
  Socket(Socket&& other) noexcept;
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  // At that one address. A wildcard stands for loopback, where callers of it arrive. Port 0 is any.
  static Socket listen(const Endpoint& at);
  // Tries until `limit`, since the other side may not be listening yet. Closed if it never is.
  static Socket connect(const Endpoint& to, Limit limit);
  // Closed if nobody came.
  Socket accept(Limit limit) const;

  bool is_open() const { return descriptor() >= 0; }
  int descriptor() const;
  // Its own end, in numbers.
  Endpoint place() const;
  bool is_on_loopback() const;
  // False for a Unix socket whose other end is another user's. TCP cannot tell.
  bool may_be_same_user() const;

  // These never wait. They return how many bytes moved, or nothing if the connection has ended.
  std::optional<std::size_t> write_some(std::string_view bytes) const;
  std::optional<std::size_t> read_some(std::string& appended_to, std::size_t most) const;

  // Short strings, for start-up. They fail if the connection ends or the limit passes.
  bool send(const std::string& text, Limit limit) const;
  std::optional<std::string> receive(Limit limit) const;

 private:
  explicit Socket(int descriptor);
  bool await(short events, Limit limit) const;
  bool read_exactly(std::string& bytes, std::size_t count, Limit limit) const;

  int descriptor_ = -1;
  int process_ = 0;
};

}  // namespace draftgraph
