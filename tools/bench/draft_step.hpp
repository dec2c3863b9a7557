#pragma once

#include <memory>
#include <vector>

#include "bench/load.hpp"
#include "bench/shapes.hpp"
#include "bench/timing.hpp"
#include "draftgraph/rank_group.hpp"

namespace draftgraph::bench {

// One graph that inserts a round's rows, drafts, and writes any confidences. As in a server, it
// also leaves a dense q, as logits on a lone rank, unless all the loads that it was made for are
// greedy.
class DraftStep {
 public:
  // Loads the drafter over the group's ranks, with room for any one of `loads`. Given `shards`, a
  // lone rank loads only the first of that many, and runs it with no peers.
  DraftStep(std::shared_ptr<RankGroup> group, const ModelShape& shape,
            const std::vector<Load>& loads, int shards = 1);
  ~DraftStep();
  DraftStep(const DraftStep&) = delete;
  DraftStep& operator=(const DraftStep&) = delete;

  // As the first rank sees them, each after `pause_ms` of rest. Throws if the drafts are unusable.
  Times time(const Load& load, int replays, double pause_ms = 0);

 private:
  class Shard;
  std::shared_ptr<RankGroup> group_;
  std::vector<std::unique_ptr<Shard>> shards_;
};

// Throws if any row of a DraftOutputs::faults holds a fault.
void expect_usable_drafts(Rank& rank, const Matrix& faults);

}  // namespace draftgraph::bench
