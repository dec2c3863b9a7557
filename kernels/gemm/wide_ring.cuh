// The ring of shared-memory slots through which a cluster's weights and inputs flow. A slot has one
// step's weights, and then its input. The blocks take turns to load an input for both, so a slot is
// free only once both have read it.
#pragma once

#include "core/tma.cuh"
#include "core/wgmma.cuh"
#include "gemm/wide_product.hpp"

namespace draftgraph::kernels {

inline constexpr int kWideMathWarps = 2 * kGroupWarps;
inline constexpr int kWideMathThreads = kWideMathWarps * kWarpSize;
inline constexpr int kWeightBoxBytes = kTileColumns * kBoxRowBytes;
inline constexpr int kMaxWideSlots = 8;

DRAFTGRAPH_PORTABLE inline int wide_slot_bytes(const WideTiling& tiling) {
  return kWeightBoxBytes + tiling.tile_rows * kBoxRowBytes;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ inline int cluster_index() { return block_index() / kClusterBlocks; }
__device__ inline int cluster_member() { return block_index() % kClusterBlocks; }

// One warp's place in the ring.
class WideRing {
 public:
  struct Barriers {
    std::uint64_t landed[kMaxWideSlots];
    std::uint64_t free[kMaxWideSlots];

    __device__ void initialise(int slot) {
      Mbarrier{shared_address(&landed[slot])}.initialise(2);  // the two loading warps
      Mbarrier{shared_address(&free[slot])}.initialise(kClusterBlocks * kWideMathWarps);
      fence_shared_for_copies();
    }
  };

  __device__ WideRing(const WideTiling& tiling, int slots, const void* memory, Barriers& barriers)
      : slots_(slots),
        slot_bytes_(wide_slot_bytes(tiling)),
        memory_(kept_shared_address(memory)),
        barriers_(kept_shared_address(&barriers)) {}

  __device__ void load_weights(const TensorMap& map, const BoxCorner& corner,
                               std::uint64_t policy) {
    free(index_).wait(lap_ ^ 1);
    arrive_after_copies(landed(), kWeightBoxBytes);
    copy_box(slot(), map, corner, landed(), policy);
    advance();
  }

  __device__ void load_input(const TensorMap& map, const BoxCorner& corner, bool is_my_turn) {
    free(index_).wait(lap_ ^ 1);
    arrive_after_copies(landed(), slot_bytes_ - kWeightBoxBytes);
    if (is_my_turn) multicast_box(slot() + kWeightBoxBytes, map, corner, landed(), kClusterBlocks);
    advance();
  }

  // Makes `steps` slots into the sums of a warpgroup, which has half of the weights' rows. One
  // step's products are always queued behind another's.
  template <typename T, int kRows, int kGroups>
  __device__ __forceinline__ void multiply(float4 (&sums)[kGroups], int steps) {
    const std::uint32_t half = uniform_warp_index() / kGroupWarps * kGroupRows * kBoxRowBytes;
    __builtin_assume(steps > 0);
    int before = 0;
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) sums[i] = {};
    pin_sums<kRows>(sums);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      landed().wait(lap_);
      open_products();
      start_box_product<T, kRows>(sums, SharedMatrix(slot() + half),
                                  SharedMatrix(slot() + kWeightBoxBytes));
      commit_products();
      wait_for_products<1>();
      release(before, step > 0);
      before = index_;
      advance();
    }
    wait_for_products<0>();
    pin_sums<kRows>(sums);
    release(before, true);
  }

 private:
  __device__ std::uint32_t slot() const { return memory_ + index_ * slot_bytes_; }
  __device__ Mbarrier landed() const { return {barriers_ + index_ * 8}; }
  __device__ Mbarrier free(int index) const { return {barriers_ + (kMaxWideSlots + index) * 8}; }

  __device__ void release(int index, bool is_read) const {
    if (is_read && lane_ < kClusterBlocks) free(index).arrive_in_block(lane_);
  }
  __device__ void advance() {
    if (++index_ < slots_) return;
    index_ = 0;
    lap_ ^= 1;
  }

  int slots_;
  int slot_bytes_;
  std::uint32_t memory_;
  std::uint32_t barriers_;
  int lane_ = lane_index();
  int index_ = 0;
  std::uint32_t lap_ = 0;
};

#endif

}  // namespace draftgraph::kernels
