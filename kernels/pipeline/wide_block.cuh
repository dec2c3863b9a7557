// The warps of a wide pipeline's block, and how they keep step with each other.
#pragma once

#include "core/tma.cuh"
#include "core/wgmma.cuh"
#include "exchange/grid_sync.cuh"
#include "pipeline/wide_kernel.hpp"

namespace draftgraph::kernels {

inline constexpr int kWideMathWarps = kWideGroups * kGroupWarps;
inline constexpr int kWideMathThreads = kWideMathWarps * kWarpSize;
// Two warps load, and the two after them take notes for the epilogues.
inline constexpr int kFirstWideLoader = kWideMathWarps;
inline constexpr int kFirstNoteTaker = kWideMathWarps + 2;
inline constexpr int kWideThreads = kWideMathThreads + kGroupThreads;

// Each stage lays this out in its own way.
inline constexpr int kWideSharedBytes = 224 * 1024;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// There is a kTeamsJoin for each warpgroup.
enum WideBarrier : std::uint8_t { kWideMath = 1, kNotesTaken, kRingEmptied, kTeamsJoin };

__device__ inline int cluster_index() { return block_index() / kClusterBlocks; }
__device__ inline int cluster_member() { return block_index() % kClusterBlocks; }

// The barriers of a ring's fills. They go by a fill's number and not by its slot, so they carry on
// from stage to stage while the slots change.
class Fills {
 public:
  static constexpr int kMostSlots = 8;

  struct Barriers {
    std::uint64_t landed[kMostSlots];
    std::uint64_t read[kMostSlots];

    __device__ void initialise(int index, int loaders, int readers) {
      Mbarrier{shared_address(&landed[index])}.initialise(loaders);
      Mbarrier{shared_address(&read[index])}.initialise(readers);
    }
  };

  __device__ explicit Fills(const Barriers& barriers) : barriers_(kept_shared_address(&barriers)) {}

  // `offset` counts from the fill at hand.
  __device__ Mbarrier landed(int offset = 0) const {
    return {barriers_ + (number_ + offset) % kMostSlots * 8};
  }
  __device__ Mbarrier read(int offset = 0) const {
    return {landed(offset).address + kMostSlots * 8};
  }
  __device__ void await_landing(int offset = 0) const { landed(offset).wait(lap(offset)); }
  __device__ void await_reading(int offset) const { read(offset).wait(lap(offset)); }
  __device__ void advance(int fills = 1) { number_ += fills; }

 private:
  __device__ std::uint32_t lap(int offset) const { return (number_ + offset) / kMostSlots % 2; }

  std::uint32_t barriers_;
  std::uint32_t number_ = 0;  // those before the first count as over
};

struct WideBarriers {
  Fills::Barriers products;
  Fills::Barriers attention[kWideGroups];
  std::uint64_t stage_opened;

  // By Fills::kMostSlots threads.
  __device__ void initialise(int index) {
    products.initialise(index, 2, kClusterBlocks * kWideMathWarps);
    for (Fills::Barriers& group : attention) group.initialise(index, 1, kGroupWarps);
    if (index == 0) Mbarrier{shared_address(&stage_opened)}.initialise(1);
    fence_shared_for_copies();
  }
};

// What one warp carries from stage to stage.
struct WideWarp {
  char* memory;
  Fills products;
  Fills attention;  // of the warpgroup that it is in, or loads for
  Mbarrier stage_opened;
  std::uint32_t pace_cycles;
  int stage = 0;

  // Until all blocks have finished the stage before. It returns at once the second time.
  __device__ void await_stage() const { stage_opened.wait(stage % 2); }
  // Before each load that need not wait for that. Many in flight would lengthen the queues that
  // the epilogues and the grid barrier wait in.
  __device__ void pace_early_load() const {
    const auto start = static_cast<std::uint32_t>(clock());
    while (stage > 0 && !stage_opened.is_over(stage % 2) &&
           static_cast<std::uint32_t>(clock()) - start < pace_cycles) {
    }
    __syncwarp();
  }
  // Every warp calls this once in each stage: the math warps as soon as they have read their last
  // slot. The next stage's loads then overlap the rest of their work.
  __device__ static void leave_ring() { meet<kWideThreads>(kRingEmptied); }
};

// The first math thread speaks to the other blocks for all.
struct WideMathWarp : WideWarp {
  const GridSync& sync;
  GridBarrier grid;

  __device__ void begin_stage() const {
    if (thread_index() == 0) {
      grid.wait();
      stage_opened.arrive();
    }
    __syncwarp();
    await_stage();
  }
  __device__ void end_stage() {
    fence_shared_for_copies();  // the next stage may load to where this one had its scratch
    meet<kWideMathThreads>(kWideMath);
    if (thread_index() == 0) grid.arrive();
    __syncwarp();
  }
};

#endif

}  // namespace draftgraph::kernels
