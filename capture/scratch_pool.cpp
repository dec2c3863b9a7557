#include "scratch_pool.hpp"

#include <algorithm>
#include <atomic>

#include "buffer_origin.hpp"
#include "draftgraph/error.hpp"
#include "draftgraph/rank.hpp"
#include "thread_state.hpp"

namespace draftgraph {

Buffer ScratchPool::take(std::size_t bytes, bool may_grow) {
  constexpr std::size_t kAlignment = 256;
  const std::size_t end = used_ + (bytes + kAlignment - 1) / kAlignment * kAlignment;
  if (end > memory_.size()) {
    if (!may_grow) {
      enforce(
          rules::Finding{"unprimed", concat("rank ", rank_.index(), ": the step needs at least ",
                                            end, " bytes of scratch but was primed for ",
                                            memory_.size(), "; prime it at this shape first")});
    }
    memory_ = Buffer::allocate(rank_.driver(), rank_.device(), end);
  }
  Buffer taken = memory_.slice(used_, bytes);
  used_ = end;
  BufferOrigin::set_step(taken, step_);
  return taken;
}

std::size_t ScratchPool::open_scope() noexcept {
  static std::atomic<std::uint64_t> steps = 0;
  if (scopes_++ == 0) step_ = ++steps;
  return used_;
}

void ScratchPool::close_scope(std::size_t mark) noexcept {
  --scopes_;
  used_ = std::min(used_, mark);
}

}  // namespace draftgraph
