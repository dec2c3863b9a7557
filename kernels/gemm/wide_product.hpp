// A product of many rows on Hopper, with its epilogue in the same stage.
#pragma once

#include "gemm/product.hpp"
#include "gemm/wide_tiling.hpp"

namespace draftgraph::kernels {

struct WideProduct {
  Epilogue epilogue;
  WideTiling tiling;
  std::uint32_t* parts = nullptr;  // each block hands over its sums of a split tile here
};

// Whether its rows prefer a wide pipeline, and that has this epilogue.
bool runs_wide(const Rank& rank, const Epilogue& epilogue);

// `launch` has declared the operands, and what the epilogue touches.
void add_wide(Pipeline& pipeline, Launch& launch, const Operands& operands,
              const Epilogue& epilogue);

}  // namespace draftgraph::kernels
