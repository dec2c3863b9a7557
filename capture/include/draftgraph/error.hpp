#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "draftgraph/export.hpp"

namespace draftgraph {

enum class ErrorCode : std::uint8_t {
  InvalidInput = 1,  // a file, request or setting that cannot be used
  Misuse,            // a call that breaks a capture rule or an interface's contract
  Timeout,           // a peer missed a deadline
  PeerFailure,       // another rank failed first
  OutOfMemory,
  Device,       // the driver or a kernel failed
  Unavailable,  // peer memory, NCCL, cuBLASLt or cuSOLVER cannot be used here
  QueueFull,    // an engine has as many waiting requests as it takes
};

// The one exception type that the library throws.
class DRAFTGRAPH_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, std::optional<int> culprit = {})
      : std::runtime_error(message), code_(code), culprit_(culprit) {}
  ErrorCode code() const noexcept { return code_; }
  // The rank that failed, stalled or died, where the error comes from one of several.
  std::optional<int> culprit() const noexcept { return culprit_; }

 private:
  ErrorCode code_;
  std::optional<int> culprit_;
};

}  // namespace draftgraph
