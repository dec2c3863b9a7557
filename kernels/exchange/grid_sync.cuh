// Waits between the blocks of one launch, which must all be resident.
#pragma once

#include "exchange/deadline.cuh"
#include "exchange/workspace.hpp"

namespace draftgraph::kernels {

// A peer's silence does not end this wait, since the blocks that it held up do come in the end.
template <typename Arrived>
__device__ void wait_for_own_blocks(const GridSync& sync, const Arrived& arrived) {
  spin_until(sync.deadline, kOwnBlocksMissing, arrived,
             [](std::uint32_t status) { return status == kOwnBlocksMissing; });
}

// One thread of every block calls arrive() `rounds` times, with wait() in between. The launch's
// last arrival leaves the counter zero for the next one.
class GridBarrier {
 public:
  __device__ GridBarrier(const GridSync& sync, int rounds)
      : sync_(sync), last_(rounds * block_count() - 1) {}

  __device__ void arrive() {
    asm volatile("red.release.gpu.global.inc.u32 [%0], %1;" ::"l"(sync_.barrier), "r"(last_)
                 : "memory");
    expected_ += block_count();
  }
  __device__ void wait() const {
    if (expected_ == 0) return;
    wait_for_own_blocks(sync_, [&] {
      const cuda::atomic_ref<std::uint32_t, cuda::thread_scope_device> count(*sync_.barrier);
      return count.load(cuda::memory_order_acquire) >= expected_;
    });
  }

 private:
  const GridSync& sync_;
  std::uint32_t last_;
  std::uint32_t expected_ = 0;
};

}  // namespace draftgraph::kernels
