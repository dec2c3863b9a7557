// A lane's part of one row of a wide product's tile: four columns from every 32. Eight lanes have
// the whole row, and a pair of channels that RoPE turns lies in one lane.
#pragma once

#include "core/primitives.cuh"
#include "gemm/product.hpp"

namespace draftgraph::kernels {

inline constexpr int kRowLanes = 8;
inline constexpr int kQuarters = 4;
inline constexpr int kQuarterColumns = kTileColumns / kQuarters;

using Quarters = float4[kQuarters];

// With an `if`, the compiler would work out each address and value apart, one after another.
#define DRAFTGRAPH_IF(wanted, access) \
  "{ .reg .pred p; setp.ne.b32 p, " wanted ", 0; @p " access "; }"

__device__ inline void store_if(bool wanted, void* to, std::uint32_t word) {
  asm volatile(DRAFTGRAPH_IF("%0", "st.global.u32 [%1], %2")::"r"(+wanted), "l"(to), "r"(word));
}
__device__ inline void store_if(bool wanted, float* to, const float4& four) {
  asm volatile(DRAFTGRAPH_IF("%0", "st.global.v4.f32 [%1], {%2, %3, %4, %5}")::"r"(+wanted),
               "l"(to), "f"(four.x), "f"(four.y), "f"(four.z), "f"(four.w));
}
template <typename T>
__device__ void store_if(bool wanted, T* to, const float4& four) {
  asm volatile(DRAFTGRAPH_IF("%0", "st.global.v2.u32 [%1], {%2, %3}")::"r"(+wanted), "l"(to),
               "r"(pack<T>(four.x, four.y)), "r"(pack<T>(four.z, four.w)));
}
__device__ inline void load_if(bool wanted, const float* from, float4& four) {
  asm volatile(DRAFTGRAPH_IF("%4", "ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%5]")
               : "+f"(four.x), "+f"(four.y), "+f"(four.z), "+f"(four.w)
               : "r"(+wanted), "l"(from));
}

#undef DRAFTGRAPH_IF

class LaneColumns {
 public:
  // `columns` is the whole product's.
  __device__ LaneColumns(int tile, int columns)
      : offset_(thread_index() % kRowLanes * 4),
        first_(tile * kTileColumns + offset_),
        left_(columns - first_) {}

  __device__ int offset() const { return offset_; }
  __device__ int first() const { return first_; }
  __device__ bool has(int quarter) const { return quarter * kQuarterColumns < left_; }
  // From a tile's row in shared memory.
  __device__ float4 of(const float* row, int quarter) const {
    return *reinterpret_cast<const float4*>(row + (offset_ + quarter * kQuarterColumns));
  }

  // These two take a whole product's row in global memory.
  __device__ __forceinline__ void load(const float* row, bool wanted, Quarters& values) const {
#pragma unroll
    for (int i = 0; i < kQuarters; ++i)
      load_if(wanted && has(i), row + first_ + std::ptrdiff_t{i} * kQuarterColumns, values[i]);
  }
  template <typename Element>
  __device__ __forceinline__ void store(Element* row, bool wanted, const Quarters& values) const {
#pragma unroll
    for (int i = 0; i < kQuarters; ++i)
      store_if(wanted && has(i), row + first_ + std::ptrdiff_t{i} * kQuarterColumns, values[i]);
  }

 private:
  int offset_;
  int first_;
  int left_;
};

}  // namespace draftgraph::kernels
