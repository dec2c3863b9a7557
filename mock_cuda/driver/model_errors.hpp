#pragma once

#include <string_view>

#include "core/status.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::mock {

// Presents the model's outcome as a Driver does.
inline void throw_unless_success(const Outcome& outcome, std::string_view what, int device) {
  if (outcome.status == Status::Success) return;
  ErrorCode code = outcome.status == Status::Deadlock ? ErrorCode::Timeout : ErrorCode::Device;
  if (outcome.status == Status::OutOfMemory) code = ErrorCode::OutOfMemory;
  fail(code, what, " failed on virtual device ", device, ": ", outcome.reason);
}

}  // namespace draftgraph::mock
