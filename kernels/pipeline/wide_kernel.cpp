#include "pipeline/wide_kernel.hpp"

#include "core/hopper.hpp"

namespace draftgraph::kernels {

bool prefers_wide(const Rank& rank, int rows) {
  constexpr int kMostStageRows = 64;  // a wide product's smallest tile; with more it is faster
  // A cluster needs two neighbouring SMs, and a peer or a server's collective may leave too few of
  // those. Ranks must also launch the same kernels, though only some of their shards may be
  // regular.
  const bool has_card = rank.world_size() == 1 && rank.sm_budget() == rank.device_info().sm_count;
  return rows > kMostStageRows && has_wgmma(rank) && has_card && rank.sm_budget() >= kClusterBlocks;
}

FusedKernel wide_kernel() {
  using enum StageKind;
  FusedKernel kernel{"wide stages", set_of(WideProduct, WideAttention64, WideAttention128)};
  if constexpr (kHasCuda) kernel.code = wide_pipeline_on_gpu;
  return kernel;
}

}  // namespace draftgraph::kernels
