// A warp's asynchronous copy of a box of a tensor to shared memory. From sm_90 on the Tensor Memory
// Accelerator (TMA) does it, and holds up no other load. Before that the lanes do, with cp.async.
#pragma once

#include <cuda.h>

#include "core/mbarrier.cuh"
#include "core/tensor_view.hpp"

namespace draftgraph::kernels {

// A box is some rows of this many 16-bit values. Whatever lies outside the tensor reads as zero.
inline constexpr int kBoxWidth = 64;
inline constexpr int kBoxRowBytes = kBoxWidth * 2;

// Where a row's 16-byte chunk lands. The swizzle keeps ldmatrix free of bank conflicts.
__device__ inline std::uint32_t box_address(std::uint32_t box, unsigned row, unsigned chunk) {
  return box + row * kBoxRowBytes + (chunk ^ row % 8) * 16;
}

union TensorMap {
  CUtensorMap for_tma;
  TensorView for_lanes;
};

TensorMap map_tensor(const TensorView& tensor, bool has_tma);

// Where a box starts in a matrix, and in pages.
struct BoxCorner {
  int row = 0;
  int column = 0;
};
struct PageCorner {
  int page = 0;
  int row = 0;
  int boxes_before = 0;  // in that row, of kBoxWidth columns each
};

#if __CUDA_ARCH__ >= 900

inline constexpr bool kHasTma = true;

// TMA is not ordered with ordinary accesses until these.
__device__ inline void fence_shared_for_copies() {
  cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
}
__device__ inline void fence_global_for_copies() {
  cuda::ptx::fence_proxy_async(cuda::ptx::space_global);
}

// The assembly below is what cuda::ptx lacks in CUDA 13.0: elect.sync, prefetches, and copies with
// a cache policy.

// True in one lane, in a way that lets the compiler keep the copy's operands in uniform registers.
__device__ inline bool is_elected() {
  std::uint32_t elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

__device__ inline void prefetch_map(const TensorMap& map) {
  if (is_elected()) asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// On sm_120 a copy to the cluster's shared memory compiles to a slow call. Before CUDA 12.8, which
// added that card, PTX has no other form.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define DRAFTGRAPH_COPY_SPACE "shared::cta"
#else
#define DRAFTGRAPH_COPY_SPACE "shared::cluster"
#endif
#define DRAFTGRAPH_TMA_LOAD(axes)                        \
  "cp.async.bulk.tensor." axes "." DRAFTGRAPH_COPY_SPACE \
  ".global.mbarrier::complete_tx::bytes.L2::cache_hint "

// `box` is 1,024-byte aligned.
__device__ inline void copy_box(std::uint32_t box, const TensorMap& map, const BoxCorner& corner,
                                Mbarrier landed, std::uint64_t policy) {
  if (!is_elected()) return;
  asm volatile(DRAFTGRAPH_TMA_LOAD("2d") "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(box), "l"(&map),
               "r"(corner.column), "r"(corner.row), "r"(landed.address), "l"(policy)
               : "memory");
}
__device__ inline void copy_box(std::uint32_t box, const TensorMap& map, const PageCorner& corner,
                                Mbarrier landed, std::uint64_t policy) {
  if (!is_elected()) return;
  asm volatile(DRAFTGRAPH_TMA_LOAD("5d") "[%0], [%1, {0, %2, 0, %3, %4}], [%5], %6;" ::"r"(box),
               "l"(&map), "r"(corner.row), "r"(corner.boxes_before), "r"(corner.page),
               "r"(landed.address), "l"(policy)
               : "memory");
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// To the same place, and the same barrier, in each of the cluster's `blocks`.
__device__ inline void multicast_box(std::uint32_t box, const TensorMap& map,
                                     const BoxCorner& corner, Mbarrier landed, int blocks) {
  if (!is_elected()) return;
  const std::int32_t place[] = {corner.column, corner.row};
  cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global,
                                  __cvta_shared_to_generic(box), &map, place, landed.word(),
                                  static_cast<std::uint16_t>((1 << blocks) - 1));
}
#endif

// Only as far as L2.
__device__ inline void prefetch_box(const TensorMap& map, const BoxCorner& corner,
                                    std::uint64_t policy) {
  if (!is_elected()) return;
  asm volatile(
      "cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [%0, {%1, %2}], %3;" ::"l"(&map),
      "r"(corner.column), "r"(corner.row), "l"(policy));
}
__device__ inline void prefetch_box(const TensorMap& map, const PageCorner& corner,
                                    std::uint64_t policy) {
  if (!is_elected()) return;
  asm volatile(
      "cp.async.bulk.prefetch.tensor.5d.L2.global.L2::cache_hint [%0, {0, %1, 0, %2, %3}], %4;" ::
          "l"(&map),
      "r"(corner.row), "r"(corner.boxes_before), "r"(corner.page), "l"(policy));
}

__device__ inline void arrive_after_copies(Mbarrier landed, int bytes) {
  using namespace cuda::ptx;
  if (is_elected())
    mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, landed.word(), bytes);
}

#else

inline constexpr bool kHasTma = false;

__device__ inline void fence_shared_for_copies() {}
__device__ inline void fence_global_for_copies() {}
template <typename Corner>
__device__ void prefetch_box(const TensorMap& /*map*/, const Corner& /*corner*/,
                             std::uint64_t /*policy*/) {}
__device__ inline void prefetch_map(const TensorMap& /*map*/) {}

// There is none for pages, which attention gathers itself.
__device__ inline void copy_box(std::uint32_t box, const TensorMap& map, const BoxCorner& corner,
                                Mbarrier /*landed*/, std::uint64_t /*policy*/) {
  const TensorView tensor = map.for_lanes;
  const Strided<const std::uint16_t> values{static_cast<const std::uint16_t*>(tensor.data),
                                            tensor.row_stride};
  const int chunk = lane_index() % 8;
  const int column = corner.column + chunk * 8;
  const int bytes = min(16, 2 * (tensor.width - column));
#pragma unroll 4
  for (int i = lane_index() / 8; i < tensor.box_rows; i += kWarpSize / 8) {
    const int row = corner.row + i;
    const bool inside = bytes > 0 && row >= 0 && row < tensor.rows;
    copy_async(box_address(box, i, chunk), inside ? values.row(row) + column : values.data,
               inside ? bytes : 0);
  }
}

__device__ inline void arrive_after_copies(Mbarrier landed, int /*bytes*/) {
  landed.await_async_copies();
  __syncwarp();
  if (lane_index() == 0) landed.arrive();
}

#endif

}  // namespace draftgraph::kernels
