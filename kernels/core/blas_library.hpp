// The way to call cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <memory>

#include "core/toolkit_library.hpp"
#include "draftgraph/internal/fail.hpp"

#define DRAFTGRAPH_BLAS(function) DRAFTGRAPH_IN_LIBRARY(blas_library, function)

namespace draftgraph::kernels {

inline const ToolkitLibrary& blas_library() {
  static const ToolkitLibrary kLibrary("cuBLASLt", concat("libcublasLt.so.", CUBLAS_VER_MAJOR));
  return kLibrary;
}

inline void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::OutOfMemory : ErrorCode::Device,
       "cuBLASLt failed: ", DRAFTGRAPH_BLAS(cublasLtGetStatusString)(status));
}

inline std::shared_ptr<cublasLtContext> make_blas_handle() {
  auto* const destroy = DRAFTGRAPH_BLAS(cublasLtDestroy);
  cublasLtHandle_t handle = nullptr;
  check(DRAFTGRAPH_BLAS(cublasLtCreate)(&handle));
  return {handle, destroy};
}

// These three stand for cublasLt.h's inline initialisers, which would link the library.
inline cublasLtMatmulDescOpaque_t describe_product(cublasComputeType_t compute,
                                                   cudaDataType scale) {
  cublasLtMatmulDescOpaque_t product{};
  check(
      DRAFTGRAPH_BLAS(cublasLtMatmulDescInit_internal)(&product, sizeof(product), compute, scale));
  return product;
}

inline cublasLtMatrixLayoutOpaque_t describe_layout(cudaDataType type, int rows, int columns,
                                                    int stride) {
  cublasLtMatrixLayoutOpaque_t layout{};
  check(DRAFTGRAPH_BLAS(cublasLtMatrixLayoutInit_internal)(&layout, sizeof(layout), type, rows,
                                                           columns, stride));
  return layout;
}

inline cublasLtMatmulPreferenceOpaque_t default_preference() {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check(DRAFTGRAPH_BLAS(cublasLtMatmulPreferenceInit_internal)(&preference, sizeof(preference)));
  return preference;
}

}  // namespace draftgraph::kernels
