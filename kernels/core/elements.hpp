// Single values of a matrix whose type is known only when the launch is made. They suit small ops,
// which are then written once for both the GPU and the twin.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "core/portable.hpp"
#include "core/scalars.hpp"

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
#ifdef __CUDA_ARCH__
    if (dtype == DType::F32) return static_cast<const float*>(values.data)[index];
    if (dtype == DType::BF16) return static_cast<const __nv_bfloat16*>(values.data)[index];
    return static_cast<const __half*>(values.data)[index];
#else
    float value = 0;
    load_floats(dtype, values.data, index, {&value, 1});
    return value;
#endif
  }

  DRAFTGRAPH_PORTABLE void set(std::ptrdiff_t index, float value) const {
#ifdef __CUDA_ARCH__
    if (dtype == DType::F32) {
      static_cast<float*>(values.data)[index] = value;
    } else if (dtype == DType::BF16) {
      static_cast<__nv_bfloat16*>(values.data)[index] = value;
    } else {
      static_cast<__half*>(values.data)[index] = value;
    }
#else
    store_floats(dtype, values.data, index, {&value, 1});
#endif
  }
};

}  // namespace draftgraph::kernels
