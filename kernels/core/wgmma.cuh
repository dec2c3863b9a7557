// Hopper's asynchronous matrix products, which the four warps of a warpgroup issue together. Only
// code for sm_90a has them.
//
// Sums are 64 x width. Warp w has rows 16 w to 16 w + 15, and sums[i] is columns 8 i to 8 i + 7 of
// those, laid out as in multiply_add().
#pragma once

#include "core/primitives.cuh"
#include "core/wgmma_operands.cuh"

namespace draftgraph::kernels {

inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpSize;
inline constexpr int kGroupRows = 64;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A matrix in shared memory as TMA leaves it: swizzled, in blocks of 8 rows of 128 bytes.
struct SharedMatrix {
  std::uint32_t low;
  std::uint32_t high;

  // `across` is from a block to the next in the same rows, and counts only where it is transposed.
  __device__ explicit SharedMatrix(std::uint32_t address, std::uint32_t down = 1024,
                                   std::uint32_t across = 0)
      : low(across / 16 << 16 | address % (1 << 18) / 16), high(1 << 30 | down / 16) {}

  __device__ std::uint64_t descriptor() const { return std::uint64_t{high} << 32 | low; }
  __device__ SharedMatrix after(std::uint32_t bytes) const {
    SharedMatrix moved = *this;
    moved.low += bytes / 16;
    return moved;
  }
};

// The compiler must not move uses of these registers past this point, since wgmma writes them late.
template <int kWidth, int kGroups>
__device__ __forceinline__ void pin_sums(float4 (&sums)[kGroups]) {
#pragma unroll
  for (int i = 0; i < kWidth / 8; ++i) asm volatile("" : DRAFTGRAPH_GROUP(i));
}

// A batch of products lies between these two.
__device__ inline void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int kStillRunning>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
}

#define DRAFTGRAPH_WGMMA(width, type)                                   \
  "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." #type "." #type \
  " {" DRAFTGRAPH_NAMES_##width "}, "
#define DRAFTGRAPH_FOR_TYPE(call, width, ...)                                                  \
  if constexpr (kWidth == (width) && std::is_same_v<T, __half>) call(width, f16, __VA_ARGS__); \
  if constexpr (kWidth == (width) && std::is_same_v<T, __nv_bfloat16>)                         \
    call(width, bf16, __VA_ARGS__);

// sums += left[64 x 16] x right[kWidth x 16]^T. Unless it `adds`, it replaces them.
template <typename T, int kWidth, int kGroups>
__device__ __forceinline__ void start_product(float4 (&sums)[kGroups], SharedMatrix left,
                                              SharedMatrix right, bool adds) {
#define DRAFTGRAPH_START(width, type, a, b, c)                                            \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #c                                      \
               ", 0; " DRAFTGRAPH_WGMMA(width, type) "%" #a ", %" #b ", p, 1, 1, 0, 0; }" \
               : DRAFTGRAPH_SUMS_##width                                                  \
               : "l"(left.descriptor()), "l"(right.descriptor()), "r"(+adds))
#define DRAFTGRAPH_START_ANY(...) DRAFTGRAPH_FOR_TYPE(DRAFTGRAPH_START, __VA_ARGS__)
  DRAFTGRAPH_EACH_WIDTH(DRAFTGRAPH_START_ANY)
}

// The same over the 64 values of a box's rows.
template <typename T, int kWidth, int kGroups>
__device__ __forceinline__ void start_box_product(float4 (&sums)[kGroups], SharedMatrix left,
                                                  SharedMatrix right, bool adds = true) {
#pragma unroll
  for (int bytes = 0; bytes < 128; bytes += 32)
    start_product<T, kWidth>(sums, left.after(bytes), right.after(bytes), adds || bytes > 0);
}

// sums += left[64 x 16] x right[16 x kWidth], with `left` in registers as multiply_add() takes it.
template <typename T, int kWidth>
__device__ __forceinline__ void start_product(float4 (&sums)[kWidth / 8], const uint4& left,
                                              SharedMatrix right) {
  static_assert(kWidth == 64 || kWidth == 128);
#define DRAFTGRAPH_START_HELD(width, type, operands)                  \
  asm volatile(DRAFTGRAPH_WGMMA(width, type) operands ", 1, 1, 1, 1;" \
               : DRAFTGRAPH_SUMS_##width                              \
               : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "l"(right.descriptor()))
  DRAFTGRAPH_FOR_TYPE(DRAFTGRAPH_START_HELD, 64, "{%32, %33, %34, %35}, %36")
  DRAFTGRAPH_FOR_TYPE(DRAFTGRAPH_START_HELD, 128, "{%64, %65, %66, %67}, %68")
}

// A warpgroup that only loads gives its registers to two that multiply.
__device__ inline void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 56;"); }
__device__ inline void take_up_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 224;"); }

#endif

}  // namespace draftgraph::kernels
