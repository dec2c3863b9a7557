// Passes split-K partial results between the blocks of one launch with no barrier or fence: each
// word is its own flag. The accesses are in assembly, since cuda::atomic_ref has no vectors.
//
// A float travels inverted, so that zero means "not yet", and its one reader leaves it zero again.
#pragma once

#include "exchange/grid_sync.cuh"

namespace draftgraph::kernels {

// The one NaN that would invert to zero becomes another.
__device__ inline std::uint32_t sealed(float value) { return umax(~__float_as_uint(value), 1); }
__device__ inline float unsealed(std::uint32_t word) { return __uint_as_float(~word); }

__device__ inline void hand_over(std::uint32_t* to, float value) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(sealed(value)));
}
__device__ inline void hand_over(std::uint32_t* to, float2 pair) {
  asm volatile("st.relaxed.gpu.global.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(sealed(pair.x)),
               "r"(sealed(pair.y)));
}
__device__ inline void hand_over(std::uint32_t* to, float4 four) {
  asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to),
               "r"(sealed(four.x)), "r"(sealed(four.y)), "r"(sealed(four.z)), "r"(sealed(four.w)));
}

__device__ inline void peek(const uint2* from, uint2& words) {
  asm volatile("ld.relaxed.gpu.global.v2.u32 {%0, %1}, [%2];"
               : "=r"(words.x), "=r"(words.y)
               : "l"(from));
}
__device__ inline void peek(const uint4* from, uint4& words) {
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(from));
}

__device__ inline bool has_arrived(const uint2& words) { return umin(words.x, words.y) != 0; }
__device__ inline bool has_arrived(const uint4& words) {
  return umin(umin(words.x, words.y), umin(words.z, words.w)) != 0;
}

// By a whole warp. for_each(visit) calls visit(address, words) for each place that this lane wants,
// with `words` zero or already peeked at. All loads of a round are in flight together.
template <typename ForEach>
__device__ void take_over(const GridSync& sync, const ForEach& for_each) {
  wait_for_own_blocks(sync, [&] {
    for_each([](const auto* address, auto& words) {
      if (!has_arrived(words)) peek(address, words);
    });
    bool all = true;
    for_each([&](const auto* /*address*/, const auto& words) { all &= has_arrived(words); });
    return all;
  });
  __syncwarp();
  for_each([](auto* address, const auto& /*words*/) { clear_global(address); });
}

// Up to kCount of a lane's fours, `stride` apart. Those from `count` on are zeros.
template <int kCount>
struct HandedFours {
  uint4 words[kCount] = {};
  std::uint32_t* first = nullptr;
  int stride = 0;
  int count = 0;

  HandedFours() = default;
  __device__ HandedFours(std::uint32_t* from, int word_stride, int wanted)
      : first(from), stride(word_stride), count(wanted) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) words[i] = i < count ? uint4{} : uint4{~0U, ~0U, ~0U, ~0U};
  }

  template <typename Visit>
  __device__ void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < count) visit(reinterpret_cast<uint4*>(at(i)), words[i]);
    }
  }
  __device__ std::uint32_t* at(int i) const { return first + std::ptrdiff_t{i} * stride; }
  __device__ HandedFours next() const { return {at(kCount), stride, count - kCount}; }
  __device__ float4 operator[](int i) const {
    return {unsealed(words[i].x), unsealed(words[i].y), unsealed(words[i].z), unsealed(words[i].w)};
  }
};

}  // namespace draftgraph::kernels
