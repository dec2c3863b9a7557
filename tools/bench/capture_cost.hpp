#pragma once

#include <cstdint>

#include "bench/shapes.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::bench {

struct CaptureCost {
  int buckets = 0;
  double priming_ms = 0;
  double capture_ms = 0;
  std::int64_t scratch_bytes = 0;  // of the largest bucket
  std::int64_t other_bytes = 0;    // all else that the device lost: graphs, loaded code
  std::int64_t graph_bytes = 0;    // the part of that which capture took
  std::int64_t costed_bytes = 0;   // what the cache counts against a budget for it
};

// What the engine spends on the rounds of every batch bucket, once its weights are loaded. Give it
// a new, lone rank, in a process that has loaded no kernels yet, on a card that nobody else uses.
CaptureCost measure_capture(const std::shared_ptr<Rank>& rank, const ModelShape& shape,
                            int context);

}  // namespace draftgraph::bench
