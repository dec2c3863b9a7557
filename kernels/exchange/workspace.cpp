#include "exchange/workspace.hpp"

#include <algorithm>

#include "attention/attention.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "gemm/blas.hpp"
#include "gemm/product.hpp"

namespace draftgraph::kernels {

namespace {

// Enough for a product's parts, or for the two Attention::handover_places() of each block.
std::size_t handover_words(std::size_t blocks, int rows) {
  return std::max(
      (blocks + kMaxRowwiseTiles) * padded_rows(std::min(rows, kMaxSkinnyRows)) * kTileColumns,
      2 * blocks * kStageQueries * (kMaxGpuHeadSize + 2));
}

}  // namespace

Workspace::Workspace(Rank& rank, int rows, int columns)
    : rank_(rank),
      exchange_(rank),
      barrier_(allocate_resettable(rank, sizeof(std::uint32_t))),
      handover_(allocate_resettable(
          rank, handover_words(rank.sm_budget(), rows) * sizeof(std::uint32_t))) {
  const DeviceInfo& device = rank.device_info();
  if (device.compute_capability < 80) {
    fail(ErrorCode::InvalidInput, "device ", rank.device(), " (", device.name, ") is sm_",
         device.compute_capability, "; the kernels need sm_80 or later");
  }
  if constexpr (kHasCuda) blas_ = make_blas(rank);
  if (rank.world_size() > 1) choose_transport(rows, columns);
}

GridSync Workspace::open_grid_sync(Launch& launch) const {
  // A block may be late because it waits for a peer, and then the status should name that peer.
  return {launch.writes<std::uint32_t>(barrier_),
          exchange_.open_deadline(launch, std::chrono::seconds(10))};
}

}  // namespace draftgraph::kernels
