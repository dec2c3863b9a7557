#pragma once

#include "draftgraph/buffer.hpp"

namespace draftgraph {

// What the library, but no user, may know and say of where a buffer came from.
struct BufferOrigin {
  // Device memory that comes and goes. While `asleep`, which `owner` keeps alive, launches and
  // replays that use it are refused.
  static Buffer borrow_unless(const std::atomic<bool>& asleep, void* address, std::size_t bytes,
                              int device, const std::shared_ptr<void>& owner);
  // The same range, which also keeps `owner` alive.
  static Buffer held_by(const Buffer& buffer, const std::shared_ptr<void>& owner);

  // The step whose scratch it is, or zero.
  static std::uint64_t step(const Buffer& buffer) { return buffer.scratch_of_step_; }
  static void set_step(Buffer& buffer, std::uint64_t step) { buffer.scratch_of_step_ = step; }
  static const std::optional<std::weak_ptr<void>>& lender(const Buffer& buffer) {
    return buffer.lender_;
  }
  static const std::atomic<bool>* sleep_flag(const Buffer& buffer) { return buffer.asleep_; }
};

}  // namespace draftgraph
