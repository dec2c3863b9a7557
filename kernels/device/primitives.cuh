// Thin names for the instructions that the kernels are built from.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "support/portable.hpp"

namespace draftgraph::kernels {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int block_index() { return static_cast<int>(blockIdx.x); }
__device__ inline int block_count() { return static_cast<int>(gridDim.x); }
__device__ inline int lane_index() { return thread_index() % kWarpSize; }
__device__ inline int warp_index() { return thread_index() / kWarpSize; }

// Programmatic dependent launch. Every kernel waits before it writes anything or reads anything but
// weights; that also makes the ordering transitive.
__device__ inline void wait_for_previous_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A kernel that waits for a peer must not call this: on a shared card, its successors could take
// the room that the peer needs.
__device__ inline void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

template <typename V, typename Combine>
__device__ V across_lanes(V value, Combine combine, int lanes = kWarpSize) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Over each aligned group of `lanes`, with the same bits in all of its lanes.
__device__ inline float lane_sum(float value, int lanes = kWarpSize) {
  return across_lanes(value, [](float a, float b) { return a + b; }, lanes);
}
template <typename V>
__device__ V lane_max(V value, int lanes = kWarpSize) {
  return across_lanes(value, [](V a, V b) { return a > b ? a : b; }, lanes);
}

// True in the last of `expected` blocks to get here, which then sees the others' global writes if
// it reads past L1. It leaves the counter zero again.
__device__ inline bool is_last_to_arrive(std::uint32_t* counter, int expected) {
  __syncthreads();
  bool last = false;
  if (thread_index() == 0) {
    const std::uint32_t limit = expected - 1;
    std::uint32_t before = 0;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(counter), "r"(limit)
                 : "memory");
    last = before == limit;
  }
  return __syncthreads_or(static_cast<int>(last)) != 0;
}

// Reads what another block wrote.
template <typename V>
__device__ V load_past_l1(const V* address) {
  static_assert(sizeof(V) == 8 || sizeof(V) == 16);
  std::uint64_t words[2] = {};
  if constexpr (sizeof(V) == 16) {
    asm volatile("ld.global.cg.v2.u64 {%0, %1}, [%2];"
                 : "=l"(words[0]), "=l"(words[1])
                 : "l"(address)
                 : "memory");
  } else {
    asm volatile("ld.global.cg.u64 %0, [%1];" : "=l"(words[0]) : "l"(address) : "memory");
  }
  V value;
  memcpy(&value, words, sizeof(V));
  return value;
}

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

// Copies `bytes` (0 to 16) and fills the rest of the 16 with zeros.
__device__ inline void copy_async(std::uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
               : "memory");
}

// The same under an L2 policy. It also pulls in the rest of the 256 bytes around `from`, which
// memory serves more efficiently in one piece.
__device__ inline void copy_streaming(std::uint32_t to, const void* from, int bytes,
                                      std::uint64_t policy) {
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, %2, %3;" ::"r"(to),
      "l"(from), "r"(bytes), "l"(policy)
      : "memory");
}

__device__ inline std::uint64_t evict_first_policy() {
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}
__device__ inline std::uint64_t evict_normal_policy() {
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most `pending` (0 to kMost) of this thread's committed groups are in flight.
template <int kMost>
__device__ void wait_for_copies(int pending = kMost) {
  if (pending >= kMost) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kMost) : "memory");
  } else if constexpr (kMost > 0) {
    wait_for_copies<kMost - 1>(pending);
  }
}

// Four 8 x 8 matrices of 16-bit values; lanes 8i to 8i + 7 give the row addresses of matrix i.
__device__ inline uint4 load_matrices(std::uint32_t row_address) {
  uint4 out;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
               : "r"(row_address)
               : "memory");
  return out;
}
__device__ inline uint4 load_matrices_transposed(std::uint32_t row_address) {
  uint4 out;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
               : "r"(row_address)
               : "memory");
  return out;
}

// sums[16 x 8] += a[16 x 16] x b[16 x 8]. With g = lane / 4 and c = 2 (lane % 4), a lane's sums are
// x: (g, c), y: (g, c + 1), z: (g + 8, c), w: (g + 8, c + 1).
template <typename T>
__device__ void multiply_add(float4& sums, const uint4& a, std::uint32_t b_low,
                             std::uint32_t b_high) {
  // NOLINTNEXTLINE(bugprone-branch-clone): it does not compare the instructions
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
  }
}

// Two values rounded to T, as one word.
template <typename T>
__device__ std::uint32_t pack(float low, float high) {
  std::uint32_t word = 0;
  // NOLINTNEXTLINE(bugprone-branch-clone): it does not compare the instructions
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

__device__ inline void add_scaled(float4& sum, const float4& term, float scale = 1) {
  sum = {sum.x + term.x * scale, sum.y + term.y * scale, sum.z + term.z * scale,
         sum.w + term.w * scale};
}

}  // namespace draftgraph::kernels
