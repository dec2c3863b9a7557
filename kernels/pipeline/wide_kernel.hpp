// Pipelines of many rows, which on Hopper have a kernel of their own.
#pragma once

#include "pipeline/stage.hpp"

namespace draftgraph::kernels {

inline constexpr int kClusterBlocks = 2;
// A block's warpgroups share a product's tiles. In attention each has its own pieces.
inline constexpr int kWideGroups = 2;

// Whether the card and the build have that kernel, and it is the faster one at this many rows.
bool prefers_wide(const Rank& rank, int rows);

inline int count_wide_blocks(const Rank& rank) {
  return rank.sm_budget() / kClusterBlocks * kClusterBlocks;
}

FusedKernel wide_kernel();

GpuCode wide_pipeline_on_gpu(const Rank& rank, const std::vector<Stage>& stages,
                             const GridSync& sync);

}  // namespace draftgraph::kernels
