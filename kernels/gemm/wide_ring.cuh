// The slots of shared memory through which a cluster's weights and inputs flow, a step at a time.
// The blocks take turns to load an input for both, so a step is over only once both have read it.
#pragma once

#include "gemm/wide_epilogue.cuh"

namespace draftgraph::kernels {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

inline constexpr int kWeightBoxBytes = kTileColumns * kBoxRowBytes;

// A place in one operand's slots.
struct OperandSlots {
  std::uint32_t first;
  int bytes;  // of each
  int count;
  std::uint32_t at_hand = first;

  __device__ void advance() {
    at_hand += bytes;
    if (at_hand == first + count * bytes) at_hand = first;
  }
};

// One warp's place in a stage's ring.
class WideRing {
 public:
  // Weights come from further away, so they get the room that is left over.
  __device__ WideRing(const WideTiling& tiling, WideWarp& warp) : fills_(warp.products) {
    const int input_bytes = warp_uniform(tiling.tile_rows) * kBoxRowBytes;
    const int inputs = warp_uniform(quotient(WideScratch::kStart, kWeightBoxBytes + input_bytes));
    const int weights =
        min((WideScratch::kStart - inputs * input_bytes) / kWeightBoxBytes, Fills::kMostSlots);
    const std::uint32_t memory = kept_shared_address(warp.memory);
    weights_ = {memory, kWeightBoxBytes, weights};
    inputs_ = {memory + weights * kWeightBoxBytes, input_bytes, inputs};
  }

  __device__ void load_weights(const TensorMap& map, const BoxCorner& corner,
                               std::uint64_t policy) {
    fills_.await_reading(-weights_.count);
    arrive_after_copies(fills_.landed(), kWeightBoxBytes);
    copy_box(weights_.at_hand, map, corner, fills_.landed(), policy);
    weights_.advance();
    fills_.advance();
  }

  __device__ void load_input(const TensorMap& map, const BoxCorner& corner, bool is_my_turn) {
    fills_.await_reading(-inputs_.count);
    arrive_after_copies(fills_.landed(), inputs_.bytes);
    if (is_my_turn) multicast_box(inputs_.at_hand, map, corner, fills_.landed(), kClusterBlocks);
    inputs_.advance();
    fills_.advance();
  }

  // Makes `steps` steps into the sums of a warpgroup, which has half of the weights' rows. One
  // step's products are always queued behind another's.
  template <typename T, int kRows>
  __device__ __forceinline__ void multiply(WideSums& sums, int steps) {
    __builtin_assume(steps > 0);
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) sums[i] = {};
    pin_sums<kRows>(sums);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      fills_.await_landing();
      open_products();
      start_box_product<T, kRows>(sums, SharedMatrix(weights_.at_hand + half_),
                                  SharedMatrix(inputs_.at_hand));
      commit_products();
      wait_for_products<1>();
      release_step_before(step > 0);
      weights_.advance();
      inputs_.advance();
      fills_.advance();
    }
    wait_for_products<0>();
    pin_sums<kRows>(sums);
    release_step_before(true);
  }

 private:
  __device__ void release_step_before(bool exists) const {
    if (exists && lane_ < kClusterBlocks) fills_.read(-1).arrive_in_block(lane_);
  }

  Fills& fills_;
  OperandSlots weights_{};
  OperandSlots inputs_{};
  int lane_ = lane_index();
  std::uint32_t half_ = uniform_warp_index() / kGroupWarps * kGroupRows * kBoxRowBytes;
};

static_assert(WideScratch::kStart / (kWeightBoxBytes + kFewestTileRows * kBoxRowBytes) <=
              Fills::kMostSlots);

#endif

}  // namespace draftgraph::kernels
