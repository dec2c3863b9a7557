#include "gemm/product_stage.cuh"
#include "pipeline/fused_kernel.cuh"

namespace draftgraph::kernels {

GpuCode products_on_gpu(const Rank& rank, const std::vector<Stage>& stages, const GridSync& sync) {
  return fused_code<ProductKind>(rank, stages, sync);
}

}  // namespace draftgraph::kernels
