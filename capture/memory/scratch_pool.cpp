#include "memory/scratch_pool.hpp"

#include <algorithm>
#include <atomic>

#include "draftgraph/internal/buffer_origin.hpp"
#include "draftgraph/internal/fail.hpp"
#include "graphs/thread_state.hpp"
#include "process_wide.hpp"
#include "ranks/rank_state.hpp"

namespace draftgraph {

DRAFTGRAPH_PROCESS_WIDE std::uint64_t new_scratch_step() noexcept {
  static std::atomic<std::uint64_t> steps = 0;
  return ++steps;
}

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
    memory_ = allocate_counted(rank_, end);
  }
  Buffer taken = memory_.slice(used_, bytes);
  used_ = end;
  BufferOrigin::set_step(taken, steps_.back());
  return taken;
}

void ScratchPool::open_step() { steps_.push_back(new_scratch_step()); }

void ScratchPool::forget_contents() noexcept { std::ranges::generate(steps_, new_scratch_step); }

}  // namespace draftgraph
