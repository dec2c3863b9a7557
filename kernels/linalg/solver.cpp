// The GPU's side of doubles.hpp.
#include <cublasLt.h>
#include <cusolverDn.h>

#include <memory>

#include "core/blas_library.hpp"
#include "draftgraph/internal/fail.hpp"
#include "linalg/doubles.hpp"

namespace draftgraph::kernels {
namespace {

const ToolkitLibrary& solver_library() {
  static const ToolkitLibrary kLibrary("cuSOLVER", concat("libcusolver.so.", CUSOLVER_VER_MAJOR));
  return kLibrary;
}

#define DRAFTGRAPH_SOLVER(function) DRAFTGRAPH_IN_LIBRARY(solver_library, function)

void check_solver(cusolverStatus_t status) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  fail(status == CUSOLVER_STATUS_ALLOC_FAILED ? ErrorCode::OutOfMemory : ErrorCode::Device,
       "cuSOLVER failed with status ", static_cast<int>(status));
}

// cuBLASLt is column-major, so this describes the transpose of the memory.
cublasLtMatrixLayoutOpaque_t flipped(const DoubleView& view) {
  return describe_layout(CUDA_R_64F, view.columns, view.rows, view.columns);
}

}  // namespace

GpuCode multiply_on_gpu(const DoubleView& a, const DoubleView& b, const DoubleView& out) {
  return {[=](StreamView stream) {
    const auto handle = make_blas_handle();
    auto product = describe_product(CUBLAS_COMPUTE_64F, CUDA_R_64F);
    for (const auto& [side, view] :
         {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, b), {CUBLASLT_MATMUL_DESC_TRANSB, a}}) {
      const cublasOperation_t operation = view.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      check(DRAFTGRAPH_BLAS(cublasLtMatmulDescSetAttribute)(&product, side, &operation,
                                                            sizeof(operation)));
    }
    auto first = flipped(b);
    auto second = flipped(a);
    auto result = flipped(out);
    const double one = 1;
    const double zero = 0;
    check(DRAFTGRAPH_BLAS(cublasLtMatmul)(
        handle.get(), &product, &one, b.data, &first, a.data, &second, &zero, out.data, &result,
        out.data, &result, nullptr, nullptr, 0, static_cast<cudaStream_t>(stream.handle)));
  }};
}

GpuCode decompose_on_gpu(const DoubleView& symmetric, double* values, int* failure) {
  return {[=](StreamView view) {
    auto* const stream = static_cast<cudaStream_t>(view.handle);
    cusolverDnHandle_t handle = nullptr;
    check_solver(DRAFTGRAPH_SOLVER(cusolverDnCreate)(&handle));
    const std::shared_ptr<cusolverDnContext> owner(handle, DRAFTGRAPH_SOLVER(cusolverDnDestroy));
    check_solver(DRAFTGRAPH_SOLVER(cusolverDnSetStream)(handle, stream));
    const int size = symmetric.rows;
    int words = 0;
    check_solver(DRAFTGRAPH_SOLVER(cusolverDnDsyevd_bufferSize)(
        handle, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, size, symmetric.data, size,
        values, &words));
    // Only cuSOLVER knows its size, and only with the device current, as it is here.
    void* work = nullptr;
    if (cudaMalloc(&work, sizeof(double) * words) != cudaSuccess) {
      cudaGetLastError();
      check_solver(CUSOLVER_STATUS_ALLOC_FAILED);
    }
    const std::shared_ptr<void> work_owner(work, cudaFree);  // which waits for the device
    check_solver(DRAFTGRAPH_SOLVER(cusolverDnDsyevd)(
        handle, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, size, symmetric.data, size,
        values, static_cast<double*>(work), words, failure));
  }};
}

}  // namespace draftgraph::kernels
