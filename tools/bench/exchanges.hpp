// What tensor parallelism adds to a draft step.
#pragma once

#include <cstdint>

#include "bench/shapes.hpp"
#include "bench/timing.hpp"
#include "draftgraph/rank_group.hpp"

namespace draftgraph::bench {

struct Exchanges {
  int count = 0;
  std::int64_t bytes = 0;  // of the values that a rank sends to each peer, without their epochs
};

// Those of one DraftStep.
Exchanges count_exchanges(const ModelShape& shape, int batch);

// The time of one all_reduce of a block's residual stream, within a graph of many. On a lone rank
// it is the same launch with nothing to exchange.
Times time_all_reduce(RankGroup& group, const ModelShape& shape, int batch, int replays);

}  // namespace draftgraph::bench
