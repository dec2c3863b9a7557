#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::mock {

// The values are cudaError_t's.
enum class Status : std::uint16_t {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  InvalidPitch = 12,
  InvalidSymbol = 13,
  InvalidDirection = 21,
  InvalidFunction = 98,
  InvalidDevice = 101,
  PeerUnsupported = 217,
  OperatingSystem = 304,
  InvalidHandle = 400,
  IllegalState = 401,
  NotReady = 600,
  Deadlock = 702,
  PeerAlreadyMapped = 704,
  PeerNotMapped = 705,
  AlreadyRegistered = 712,
  NotRegistered = 713,
  LaunchFailure = 719,
  NotPermitted = 800,
  NotSupported = 801,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
  CaptureMerge = 902,
  CaptureUnmatched = 903,
  CaptureUnjoined = 904,
  CaptureIsolation = 905,
  CaptureImplicit = 906,
  CapturedEvent = 907,
  CaptureWrongThread = 908,
  UpdateFailure = 910,
  Unknown = 999,
};

struct Outcome {
  Status status = Status::Success;
  std::string reason;
};

// Ends the current call. Model::call() catches it and returns the outcome.
template <typename... Parts>
[[noreturn]] void refuse(Status status, const Parts&... reason) {
  throw Outcome{status, concat(reason...)};  // NOLINT(bugprone-std-exception-baseclass)
}

inline void require(bool holds, Status otherwise = Status::InvalidValue) {
  if (!holds) refuse(otherwise, "an argument is not valid");
}

}  // namespace draftgraph::mock
