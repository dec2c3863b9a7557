// Thin names for the instructions that the kernels are built from. Those in assembly have no form
// in cuda::ptx or CUDA's intrinsics, or say why they do not use it.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <cuda/ptx>
#include <numbers>
#include <type_traits>

#include "core/portable.hpp"

namespace draftgraph::kernels {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;

// Volatile, or the compiler works out every stage's addresses at a pipeline's start and spills
// them.
__device__ inline int thread_index() {
  int index = 0;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index >= 0 && index < 1024);
  return index;
}
__device__ inline int block_index() { return static_cast<int>(blockIdx.x); }
__device__ inline int block_count() { return static_cast<int>(gridDim.x); }
__device__ inline int lane_index() { return thread_index() % kWarpSize; }
__device__ inline int warp_index() { return thread_index() / kWarpSize; }

// By a whole warp, whose lanes agree on `value`. The compiler then knows that, and so that they
// agree on what follows from it.
__device__ inline int warp_uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }
__device__ inline int uniform_warp_index() { return warp_uniform(warp_index()); }

// Programmatic dependent launch. Every kernel waits before it writes anything or reads anything but
// weights; that also makes the ordering transitive.
__device__ inline void wait_for_previous_launch() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

// A kernel that waits for a peer must not call this: on a shared card, its successors could take
// the room that the peer needs.
__device__ inline void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Named barriers, for some of a block's warps. __syncthreads() is number 0.
template <int kThreads>
__device__ __forceinline__ void meet(int name) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "n"(kThreads) : "memory");
}
template <int kThreads>
__device__ __forceinline__ void pass(int name) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "n"(kThreads) : "memory");
}

template <typename V, typename Combine>
__device__ V across_lanes(V value, Combine combine, int lanes = kWarpSize) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Over each aligned group of `lanes`, with the same bits in all of its lanes. On an H100 that takes
// 150 cycles for a warp and 62 for four lanes, where cub::WarpReduce and a broadcast take 206 and
// 209.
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
  using Words = std::conditional_t<sizeof(V) == 16, uint4, uint2>;
  const Words words = __ldcg(reinterpret_cast<const Words*>(address));
  V value;
  memcpy(&value, &words, sizeof(V));
  return value;
}

// Unlike a plain store or __stcg(), these tell the compiler that shared memory is untouched.
__device__ inline void store_global(float* to, float value) {
  asm volatile("st.global.cg.f32 [%0], %1;" ::"l"(to), "f"(value));
}
__device__ inline void clear_global(uint2* to) {
  asm volatile("st.global.cg.v2.u32 [%0], {0, 0};" ::"l"(to));
}
__device__ inline void clear_global(uint4* to) {
  asm volatile("st.global.cg.v4.u32 [%0], {0, 0, 0, 0};" ::"l"(to));
}

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}
// Unlike a plain store, the compiler will not merge it with one in another branch, which for values
// from an array of registers would move the array to memory.
__device__ inline void store_shared(float* to, float value) {
  asm volatile("st.shared.f32 [%0], %1;" ::"r"(shared_address(to)), "f"(value) : "memory");
}
template <typename V>
__device__ V load_shared(std::uint32_t address) {
  return *static_cast<const V*>(__cvta_shared_to_generic(address));
}
// By a whole warp, for hot loops. The compiler works the plain one out anew at each use, slowly.
__device__ inline std::uint32_t kept_shared_address(const void* pointer) {
  return __shfl_sync(kAllLanes, shared_address(pointer) + (thread_index() % kWarpSize), 0);
}

// Reads kernel arguments as ordinary memory, which unlike the constant cache serves a warp at once.
__device__ inline uint4 load_generic(const uint4* from) {
  uint4 out;
  asm volatile("ld.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
               : "l"(from));
  return out;
}

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Copies `bytes` (0 to 16) and fills the rest of the 16 with zeros.
__device__ inline void copy_async(std::uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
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

__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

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
  const auto pair = [&] {
    if constexpr (std::is_same_v<T, __nv_bfloat16>)
      return __nv_bfloat162_raw(__floats2bfloat162_rn(low, high));
    if constexpr (std::is_same_v<T, __half>) return __half2_raw(__floats2half2_rn(low, high));
  }();
  std::uint32_t word = 0;
  memcpy(&word, &pair, sizeof(word));
  return word;
}

__device__ inline bool is_aligned(const void* address, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

// The first `count` of four values, in one access where that is possible. The rest read as zero.
__device__ inline float4 load_four(const float* from, int count) {
  if (count >= 4 && is_aligned(from, 16)) return *reinterpret_cast<const float4*>(from);
  return {count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
          count > 3 ? from[3] : 0};
}

template <typename T>
__device__ void store_aligned_four(T* to, const float4& four) {
  if constexpr (std::is_same_v<T, float>) {
    *reinterpret_cast<float4*>(to) = four;
  } else {
    *reinterpret_cast<uint2*>(to) = {pack<T>(four.x, four.y), pack<T>(four.z, four.w)};
  }
}

template <typename T>
__device__ void store_four(T* to, int count, float4 four) {
  if (count >= 4 && is_aligned(to, 4 * sizeof(T))) return store_aligned_four(to, four);
  if (count > 0) to[0] = T(four.x);
  if (count > 1) to[1] = T(four.y);
  if (count > 2) to[2] = T(four.z);
  if (count > 3) to[3] = T(four.w);
}

// Whole turns come off in two parts (Cody and Waite), which leaves about the hardware's error of
// 5e-7 at any angle up to 2^24.
__device__ inline void sine_and_cosine(float angle, float& sine, float& cosine) {
  constexpr float kTurn = 2 * std::numbers::pi_v<float>;
  constexpr auto kRestOfTurn = static_cast<float>(2 * std::numbers::pi - kTurn);
  constexpr float kRounder = 0x1.8p23F;  // a sum with it has no fraction
  const float turns = __fadd_rn(fmaf(angle, 1 / kTurn, kRounder), -kRounder);
  __sincosf(fmaf(turns, -kRestOfTurn, fmaf(turns, -kTurn, angle)), &sine, &cosine);
}

__device__ inline float4 times(const float4& a, const float4& b) {
  return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}
__device__ inline void add_scaled(float4& sum, const float4& term, float scale = 1) {
  sum = {sum.x + term.x * scale, sum.y + term.y * scale, sum.z + term.z * scale,
         sum.w + term.w * scale};
}

}  // namespace draftgraph::kernels
