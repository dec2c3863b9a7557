// A product of many rows on Hopper, with its epilogue in the same kernel.
#pragma once

#include "gemm/product.hpp"
#include "gemm/wide_tiling.hpp"

namespace draftgraph::kernels {

struct WideProduct {
  Epilogue epilogue;
  WideTiling tiling;
  std::uint32_t* parts = nullptr;  // each block hands over its sums of a split tile here
  GridSync sync;
};

// Whether the card and the build have the kernel, and it beats a pipeline at this many rows.
bool prefers_wide(const Rank& rank, int rows);
// And whether the kernel has this epilogue.
bool runs_wide(const Rank& rank, const Epilogue& epilogue);

// `launch` has declared the operands, and what the epilogue touches.
void launch_wide(Pipeline& pipeline, Launch& launch, const Operands& operands,
                 const Epilogue& epilogue);

GpuCode wide_product_on_gpu(const Rank& rank, const Operands& operands, const WideProduct& product);

}  // namespace draftgraph::kernels
