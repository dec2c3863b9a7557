// What ops share between their kernels and their twins.
#pragma once

#include <cstddef>
#include <cstdint>

#include "draftgraph/launch.hpp"
#include "draftgraph/matrix.hpp"

#ifdef __CUDACC__
#define DRAFTGRAPH_PORTABLE __host__ __device__
#else
#define DRAFTGRAPH_PORTABLE
#endif

namespace draftgraph::kernels {

// Guards, with `if constexpr`, every call to a function that only a CUDA build defines.
inline constexpr bool kHasCuda = DRAFTGRAPH_HAS_CUDA != 0;

DRAFTGRAPH_PORTABLE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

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
