// The tensor cores' part of a skinny product. Weights are their tall operand and the input the
// narrow one, so 8 rows waste nothing. Eight warps take 16 of a box's 128 weight rows each.
#pragma once

#include "core/tma.cuh"
#include "core/wgmma.cuh"

namespace draftgraph::kernels {

// A warp's 16 x 64 of a box of weights.
struct WarpWeights {
  uint4 depths[4];

  __device__ static WarpWeights load(std::uint32_t box, int thread) {
    const int row = thread / kWarpSize * 16 + thread % 16;
    WarpWeights weights{};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      weights.depths[i] = load_matrices(box_address(box, row, 2 * i + thread / 16 % 2));
    return weights;
  }
};

// By groups of 8 input rows; see multiply_add() for the layout.
template <typename T, int kRows>
struct TileSums {
  float4 group[kRows / 8] = {};

  __device__ void add(const WarpWeights& weights, std::uint32_t inputs, int thread) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) {
        const uint4 values =
            load_matrices(box_address(inputs, i * 8 + thread % 8, 4 * half + thread / 8 % 4));
        multiply_add<T>(group[i], weights.depths[std::ptrdiff_t{2} * half], values.x, values.y);
        multiply_add<T>(group[i], weights.depths[2 * half + 1], values.z, values.w);
      }
    }
  }

#ifndef __CUDA_ARCH_FEAT_SM90_ALL
  // What add_boxes() needs to know of the calling thread, worked out once.
  __device__ static int place(int thread) { return thread; }
  // Of two boxes that copy_box() filled.
  __device__ void add_boxes(std::uint32_t weights, std::uint32_t inputs, int thread) {
    add(WarpWeights::load(weights, thread), inputs, thread);
  }
#else
  __device__ static int place(int thread) {
    return __shfl_sync(kAllLanes, thread / kGroupThreads * kGroupRows * kBoxRowBytes, 0);
  }
  // With wgmma, four warps together read both boxes from shared memory, the input once for all of
  // them.
  __device__ void add_boxes(std::uint32_t weights, std::uint32_t inputs, int offset) {
    pin_sums<kRows>(group);
    open_products();
    start_box_product<T, kRows>(group, SharedMatrix(weights + offset), SharedMatrix(inputs));
    commit_products();
    wait_for_products<0>();
    pin_sums<kRows>(group);
  }
#endif
};

}  // namespace draftgraph::kernels
