#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

namespace draftgraph {

enum class ErrorCode : std::uint8_t {
  InvalidInput,  // a file, request or setting that cannot be used
  Misuse,        // a call that breaks a capture rule or an interface's contract
  Timeout,       // a peer missed a deadline
  PeerFailure,   // another rank failed first
  OutOfMemory,
  Device,  // the driver or a kernel failed
};

// The one exception type that the library throws.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, concat(parts...));
}

}  // namespace draftgraph
