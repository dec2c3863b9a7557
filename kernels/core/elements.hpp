// Single values of a matrix whose type is known only when the launch is made. They suit small ops,
// which are then written once for both the GPU and the twin.
#pragma once

#include "core/portable.hpp"
#include "core/scalars.hpp"
#include "core/sequence.hpp"

namespace draftgraph::kernels {

struct Elements {
  Strided<void> values;
  DType dtype = DType::F32;

  // get() and set() cannot throw on a GPU, so every type that they are given passes through here.
  static DType checked(const Launch& launch, DType type) {
    if (type == DType::BF16 || type == DType::F16 || type == DType::F32) return type;
    refuse_dtype(launch.name + "'s values", type);
  }

  static Elements declare(Launch& launch, const Matrix& matrix, AccessMode mode) {
    return {{launch.declare(matrix.buffer, mode), matrix.stride}, checked(launch, matrix.dtype)};
  }

  DRAFTGRAPH_PORTABLE float get(int row, int column) const {
    return get(values.index(row, column));
  }
  DRAFTGRAPH_PORTABLE void set(int row, int column, float value) const {
    set(values.index(row, column), value);
  }

  DRAFTGRAPH_PORTABLE float get(std::ptrdiff_t index) const {
    float value = 0;
#ifdef __CUDA_ARCH__
    if (dtype == DType::F32) return static_cast<const float*>(values.data)[index];
    const std::uint16_t bits = static_cast<const std::uint16_t*>(values.data)[index];
    if (dtype == DType::BF16) return __uint_as_float(std::uint32_t{bits} << 16);
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
#else
    load_floats(dtype, values.data, index, {&value, 1});
#endif
    return value;
  }

  DRAFTGRAPH_PORTABLE void set(std::ptrdiff_t index, float value) const {
#ifdef __CUDA_ARCH__
    if (dtype == DType::F32) {
      static_cast<float*>(values.data)[index] = value;
      return;
    }
    std::uint16_t wide = 0;
    std::uint16_t fine = 0;
    asm("cvt.rn.bf16.f32 %0, %2; cvt.rn.f16.f32 %1, %2;" : "=h"(wide), "=h"(fine) : "f"(value));
    static_cast<std::uint16_t*>(values.data)[index] = dtype == DType::BF16 ? wide : fine;
#else
    store_floats(dtype, values.data, index, {&value, 1});
#endif
  }
};

// A RowLayout as a kernel argument.
struct RowPlaces {
  const Span* spans = nullptr;
  int rows_each = 1;

  static RowPlaces declare(Launch& launch, const RowLayout& layout) {
    return {launch.reads<Span>(layout.spans), layout.rows_each};
  }

  // The one position of a row, or padding.
  DRAFTGRAPH_PORTABLE Span at(int row) const {
    const Span span = spans[row / rows_each];
    const int offset = row % rows_each;
    return span.slot < 0 || offset >= span.count ? Span{} : Span{span.slot, span.start + offset, 1};
  }
};

}  // namespace draftgraph::kernels
