#pragma once

#include "draftgraph/buffer.hpp"

namespace draftgraph {

// What the rules, but no user, may know of where a buffer came from.
struct BufferOrigin {
  // The step whose scratch it is, or zero.
  static std::uint64_t step(const Buffer& buffer) { return buffer.scratch_of_step_; }
  static void set_step(Buffer& buffer, std::uint64_t step) { buffer.scratch_of_step_ = step; }
  static const std::optional<std::weak_ptr<void>>& lender(const Buffer& buffer) {
    return buffer.lender_;
  }
  static const std::atomic<bool>* sleep_flag(const Buffer& buffer) { return buffer.asleep_; }
};

}  // namespace draftgraph
