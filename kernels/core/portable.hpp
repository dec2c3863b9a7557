// What ops share between their kernels and their twins.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

#include "draftgraph/launch.hpp"
#include "draftgraph/matrix.hpp"

#ifdef __CUDACC__
#define DRAFTGRAPH_PORTABLE __host__ __device__
#define DRAFTGRAPH_INLINE __forceinline__
#else
#define DRAFTGRAPH_PORTABLE
#define DRAFTGRAPH_INLINE inline
#endif

#ifdef __CUDA_ARCH__
#define DRAFTGRAPH_NO_UNROLL _Pragma("unroll 1")
#define DRAFTGRAPH_UNROLL_16 _Pragma("unroll 16")
#else
#define DRAFTGRAPH_NO_UNROLL
#define DRAFTGRAPH_UNROLL_16
#endif

namespace draftgraph::kernels {

// Guards, with `if constexpr`, every call to a function that only a CUDA build defines.
inline constexpr bool kHasCuda = DRAFTGRAPH_HAS_CUDA != 0;

DRAFTGRAPH_PORTABLE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// a / b, for a >= 0 and a quotient below kMaxQuotient, in under half of a GPU's usual instructions.
inline constexpr int kMaxQuotient = 1 << 20;
DRAFTGRAPH_PORTABLE inline int quotient(int a, int b) {
#ifdef __CUDA_ARCH__
  float inverse = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(static_cast<float>(b)));
  const int near = __float2int_rn(static_cast<float>(a) * inverse);  // right, or one too many
  return near * b > a ? near - 1 : near;
#else
  return a / b;
#endif
}
DRAFTGRAPH_PORTABLE inline int modulo(int a, int b) { return a - quotient(a, b) * b; }
DRAFTGRAPH_PORTABLE inline int quotient_up(int a, int b) { return quotient(a + b - 1, b); }

// On a GPU these are single instructions, good to about 2e-7, that take subnormals for zero.
DRAFTGRAPH_PORTABLE inline float power_of_two(float exponent) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
#else
  return std::exp2(exponent);
#endif
}
DRAFTGRAPH_PORTABLE inline float logarithm(float value) {
#ifdef __CUDA_ARCH__
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value * std::numbers::ln2_v<float>;
#else
  return std::log(value);
#endif
}

DRAFTGRAPH_PORTABLE inline float reciprocal(float value) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
#else
  return 1 / value;
#endif
}
DRAFTGRAPH_PORTABLE inline float inverse_root(float value) {
#ifdef __CUDA_ARCH__
  return rsqrtf(value);
#else
  return 1 / std::sqrt(value);
#endif
}

DRAFTGRAPH_PORTABLE inline float exponential(float value) {
  return power_of_two(value * std::numbers::log2e_v<float>);
}

DRAFTGRAPH_PORTABLE inline float sigmoid(float value) {
  return reciprocal(1 + exponential(-value));
}

template <typename T>
Buffer first_of(const Buffer& buffer, std::size_t count) {
  return buffer.slice(0, count * sizeof(T));
}

// A Matrix as a kernel argument. T is void where the element type is known only at run time.
template <typename T>
struct Strided {
  T* data = nullptr;
  int stride = 0;

  DRAFTGRAPH_PORTABLE std::ptrdiff_t index(int row, int column = 0) const {
    return static_cast<std::ptrdiff_t>(row) * stride + column;
  }
  template <typename Element = T>
  DRAFTGRAPH_PORTABLE Element* row(int number) const {
    return static_cast<Element*>(data) + index(number);
  }
};

template <typename T = void>
Strided<const T> reads(Launch& launch, const Matrix& matrix) {
  return {launch.reads<T>(matrix.buffer), matrix.stride};
}

// For weights, which kernels start to load while the previous launch is still running.
inline Strided<const void> reads_early(Launch& launch, const Matrix& matrix) {
  return {launch.declare(matrix.buffer, AccessMode::EarlyRead), matrix.stride};
}

template <typename T = void>
Strided<T> writes(Launch& launch, const Matrix& matrix) {
  return {launch.writes<T>(matrix.buffer), matrix.stride};
}

}  // namespace draftgraph::kernels
