// A warp's asynchronous copy of a box of a tensor to shared memory. From sm_90 on the copy engine
// does it, on a path of its own that holds up no other load; before that the lanes do.
#pragma once

#include <cuda.h>

#include "core/primitives.cuh"

namespace draftgraph::kernels {

// A box is some rows of this many 16-bit values. Whatever lies outside the tensor reads as zero.
inline constexpr int kBoxWidth = 64;
inline constexpr int kBoxRowBytes = kBoxWidth * 2;

// Where a row's 16-byte chunk lands. The swizzle keeps matrix loads free of bank conflicts.
__device__ inline std::uint32_t box_address(std::uint32_t box, unsigned row, unsigned chunk) {
  return box + row * kBoxRowBytes + (chunk ^ row % 8) * 16;
}

// [rows][heads][width], with heads side by side in a row. A matrix has one head.
struct Tensor {
  const void* data;
  int rows;
  int row_stride;
  int heads;
  int width;
  int box_rows;
};

union TensorMap {
  CUtensorMap for_copy_engine;
  Tensor for_lanes;
};

TensorMap map_tensor(const Tensor& tensor, bool has_copy_engine);

struct Mbarrier {
  std::uint32_t address;

  __device__ void initialise(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void arrive() const {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address)
                 : "memory");
  }
  // Whether the phase of this parity is over. A new barrier counts phase 1 as over.
  __device__ bool is_over(std::uint32_t parity) const {
    std::uint32_t over = 0;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(over)
        : "r"(address), "r"(parity)
        : "memory");
    return over != 0;
  }
  __device__ void wait(std::uint32_t parity) const {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; "
        "}" ::"r"(address),
        "r"(parity)
        : "memory");
#else
    while (!is_over(parity)) {
    }
#endif
  }
};

// The two tests overlap.
__device__ inline void wait_for_both(Mbarrier first, Mbarrier second, std::uint32_t parity) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{ .reg .pred p, q; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %2; "
      "mbarrier.try_wait.parity.shared.b64 q, [%1], %2; and.pred p, p, q; @!p bra.uni again; }" ::
          "r"(first.address),
      "r"(second.address), "r"(parity)
      : "memory");
#else
  first.wait(parity);
  second.wait(parity);
#endif
}

struct BoxCorner {
  int row = 0;
  int head = 0;
  int column = 0;
};

#if __CUDA_ARCH__ >= 900

inline constexpr int kCopyArrivals = 1;

// The copy engine is not ordered with ordinary accesses until these.
__device__ inline void fence_shared_for_copies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
__device__ inline void fence_global_for_copies() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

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

// `box` is 1,024-byte aligned.
__device__ inline void copy_box(std::uint32_t box, const TensorMap& map, const BoxCorner& corner,
                                Mbarrier landed, std::uint64_t policy) {
  if (!is_elected()) return;
  asm volatile("cp.async.bulk.tensor.3d." DRAFTGRAPH_COPY_SPACE
               ".global.mbarrier::complete_tx::bytes.L2::cache_hint "
               "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(box),
               "l"(&map), "r"(corner.column), "r"(corner.head), "r"(corner.row),
               "r"(landed.address), "l"(policy)
               : "memory");
}

// Only as far as L2.
__device__ inline void prefetch_box(const TensorMap& map, const BoxCorner& corner,
                                    std::uint64_t policy) {
  if (!is_elected()) return;
  asm volatile(
      "cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;" ::"l"(
          &map),
      "r"(corner.column), "r"(corner.head), "r"(corner.row), "l"(policy));
}

__device__ inline void arrive_after_copies(Mbarrier landed, int bytes) {
  if (!is_elected()) return;
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(landed.address), "r"(bytes)
               : "memory");
}

#else

inline constexpr int kCopyArrivals = kWarpSize;

__device__ inline void fence_shared_for_copies() {}
__device__ inline void fence_global_for_copies() {}
__device__ inline void prefetch_box(const TensorMap& /*map*/, const BoxCorner& /*corner*/,
                                    std::uint64_t /*policy*/) {}
__device__ inline void prefetch_map(const TensorMap& /*map*/) {}

__device__ inline void copy_box(std::uint32_t box, const TensorMap& map, const BoxCorner& corner,
                                Mbarrier /*landed*/, std::uint64_t /*policy*/) {
  const Tensor tensor = map.for_lanes;
  const Strided<const std::uint16_t> values{static_cast<const std::uint16_t*>(tensor.data),
                                            tensor.row_stride};
  const int chunk = lane_index() % 8;
  const int column = corner.column + chunk * 8;
  const int bytes = min(16, 2 * (tensor.width - column));
#pragma unroll 4
  for (int i = lane_index() / 8; i < tensor.box_rows; i += kWarpSize / 8) {
    const int row = corner.row + i;
    const bool inside = bytes > 0 && row >= 0 && row < tensor.rows;
    copy_async(box_address(box, i, chunk),
               inside ? values.row(row) + (corner.head * tensor.width + column) : values.data,
               inside ? bytes : 0);
  }
}

__device__ inline void arrive_after_copies(Mbarrier landed, int /*bytes*/) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(landed.address) : "memory");
}

#endif

}  // namespace draftgraph::kernels
