// cuBLASLt, for products with more rows than the skinny kernel takes.
#pragma once

#include <memory>

#include "gemm/product.hpp"

namespace draftgraph::kernels {

inline constexpr std::size_t kBlasScratchBytes = std::size_t{32} << 20;

// Holds a handle and one plan for each primed shape. It calls CUDA only when a shape is primed.
class Blas;
std::shared_ptr<Blas> make_blas(const Rank& rank);

// sums = input x weight^T, in fp32.
GpuCode blas_product_on_gpu(const std::shared_ptr<Blas>& blas, const Operands& operands,
                            Strided<float> sums, void* scratch);

}  // namespace draftgraph::kernels
