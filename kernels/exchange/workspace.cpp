#include "exchange/workspace.hpp"

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"

namespace draftgraph::kernels {

Workspace::Workspace(Rank& rank, int rows, int columns, std::size_t handover_words)
    : rank_(rank),
      exchange_(rank),
      barrier_(allocate_resettable(rank, sizeof(std::uint32_t))),
      tallies_(allocate_resettable(rank, kTallyBytes)),
      handover_(handover_words > 0
                    ? allocate_resettable(rank, handover_words * sizeof(std::uint32_t))
                    : Buffer()) {
  const DeviceInfo& device = rank.device_info();
  if (device.compute_capability < 80) {
    fail(ErrorCode::InvalidInput, "device ", rank.device(), " (", device.name, ") is sm_",
         device.compute_capability, "; the kernels need sm_80 or later");
  }
  if (rank.world_size() > 1) choose_transport(rows, columns);
}

GridSync Workspace::open_grid_sync(Launch& launch) const {
  // A block may be late because it waits for a peer, and then the status should name that peer.
  return {launch.writes<std::uint32_t>(barrier_),
          exchange_.open_deadline(launch, std::chrono::seconds(10))};
}

}  // namespace draftgraph::kernels
