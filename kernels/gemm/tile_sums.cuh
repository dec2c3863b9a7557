// The tensor cores' part of a skinny product. Weights are their tall operand and the input the
// narrow one, so 8 rows waste nothing. Eight warps take 16 of a box's 128 weight rows each.
#pragma once

#include "core/tma.cuh"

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
    return __shfl_sync(kAllLanes, thread / (4 * kWarpSize) * 64 * kBoxRowBytes, 0);
  }
  // With wgmma, four warps together read both boxes from shared memory, the input once for all of
  // them.
  __device__ void add_boxes(std::uint32_t weights, std::uint32_t inputs, int offset) {
    const std::uint32_t weight_chunk = (weights + offset) / 16;
    const std::uint32_t input_chunk = inputs / 16;
    pin_sums();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int i = 0; i < 4; ++i)
      start_adding(describe(weight_chunk + 2 * i), describe(input_chunk + 2 * i));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin_sums();
  }

 private:
  // wgmma is asynchronous, so the compiler must not touch its registers meanwhile.
  __device__ void pin_sums() {
#pragma unroll
    for (float4& sums : group)
      asm volatile("" : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w));
  }

  // wgmma's descriptor of a matrix that is swizzled by 128 bytes, with 1,024 from one group of 8
  // rows to the next.
  __device__ static std::uint64_t describe(std::uint32_t chunk) {
    return std::uint64_t{1} << 62 | std::uint64_t{1024 / 16} << 32 | chunk;
  }

  // wgmma names each register, so its text is built up by size.
  __device__ void start_adding(std::uint64_t weights, std::uint64_t inputs) {
#define DRAFTGRAPH_NAMES_8 "%2, %3, %4, %5"
#define DRAFTGRAPH_NAMES_16 DRAFTGRAPH_NAMES_8 ", %6, %7, %8, %9"
#define DRAFTGRAPH_NAMES_32 DRAFTGRAPH_NAMES_16 ", %10, %11, %12, %13, %14, %15, %16, %17"
#define DRAFTGRAPH_NAMES_48 DRAFTGRAPH_NAMES_32 ", %18, %19, %20, %21, %22, %23, %24, %25"
#define DRAFTGRAPH_NAMES_64 DRAFTGRAPH_NAMES_48 ", %26, %27, %28, %29, %30, %31, %32, %33"
#define DRAFTGRAPH_NAMES_80 DRAFTGRAPH_NAMES_64 ", %34, %35, %36, %37, %38, %39, %40, %41"
#define DRAFTGRAPH_NAMES_96 DRAFTGRAPH_NAMES_80 ", %42, %43, %44, %45, %46, %47, %48, %49"
#define DRAFTGRAPH_NAMES_112 DRAFTGRAPH_NAMES_96 ", %50, %51, %52, %53, %54, %55, %56, %57"
#define DRAFTGRAPH_NAMES_128 DRAFTGRAPH_NAMES_112 ", %58, %59, %60, %61, %62, %63, %64, %65"
#define DRAFTGRAPH_GROUP(i) "+f"(group[i].x), "+f"(group[i].y), "+f"(group[i].z), "+f"(group[i].w)
#define DRAFTGRAPH_SUMS_8 DRAFTGRAPH_GROUP(0)
#define DRAFTGRAPH_SUMS_16 DRAFTGRAPH_SUMS_8, DRAFTGRAPH_GROUP(1)
#define DRAFTGRAPH_SUMS_32 DRAFTGRAPH_SUMS_16, DRAFTGRAPH_GROUP(2), DRAFTGRAPH_GROUP(3)
#define DRAFTGRAPH_SUMS_48 DRAFTGRAPH_SUMS_32, DRAFTGRAPH_GROUP(4), DRAFTGRAPH_GROUP(5)
#define DRAFTGRAPH_SUMS_64 DRAFTGRAPH_SUMS_48, DRAFTGRAPH_GROUP(6), DRAFTGRAPH_GROUP(7)
#define DRAFTGRAPH_SUMS_80 DRAFTGRAPH_SUMS_64, DRAFTGRAPH_GROUP(8), DRAFTGRAPH_GROUP(9)
#define DRAFTGRAPH_SUMS_96 DRAFTGRAPH_SUMS_80, DRAFTGRAPH_GROUP(10), DRAFTGRAPH_GROUP(11)
#define DRAFTGRAPH_SUMS_112 DRAFTGRAPH_SUMS_96, DRAFTGRAPH_GROUP(12), DRAFTGRAPH_GROUP(13)
#define DRAFTGRAPH_SUMS_128 DRAFTGRAPH_SUMS_112, DRAFTGRAPH_GROUP(14), DRAFTGRAPH_GROUP(15)
#define DRAFTGRAPH_ADD_AS(rows, type)                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #rows "k16.f32." #type "." #type \
               " {" DRAFTGRAPH_NAMES_##rows "}, %0, %1, 1, 1, 1, 0, 0;"             \
               : "+l"(weights), "+l"(inputs), DRAFTGRAPH_SUMS_##rows)
#define DRAFTGRAPH_ADD(rows)                                                                \
  if constexpr (kRows == (rows) && std::is_same_v<T, __half>) DRAFTGRAPH_ADD_AS(rows, f16); \
  if constexpr (kRows == (rows) && std::is_same_v<T, __nv_bfloat16>) DRAFTGRAPH_ADD_AS(rows, bf16)
    DRAFTGRAPH_ADD(8);
    DRAFTGRAPH_ADD(16);
    DRAFTGRAPH_ADD(32);
    DRAFTGRAPH_ADD(48);
    DRAFTGRAPH_ADD(64);
    DRAFTGRAPH_ADD(80);
    DRAFTGRAPH_ADD(96);
    DRAFTGRAPH_ADD(112);
    DRAFTGRAPH_ADD(128);
  }
#endif
};

}  // namespace draftgraph::kernels
