#include "bench/capture_cost.hpp"

#include "bench/load.hpp"
#include "bench/timing.hpp"
#include "common/limits.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "engine/worker.hpp"

namespace draftgraph::bench {

CaptureCost measure_capture(const std::shared_ptr<Rank>& rank, const ModelShape& shape,
                            int context) {
  expect_within("the rank count", rank->world_size(), 1, 1);
  expect_within("the context", context, 1, kMaxContext);
  if (scratch_pool_bytes(*rank) > 0) fail(ErrorCode::Misuse, "the rank has been primed before");
  Worker worker(rank, *random_target(shape), random_drafter(shape).get(),
                {.max_batch = kUsualMaxBatch, .max_context = context + shape.drafts + 1});
  const auto available = [&] {
    return static_cast<std::int64_t>(rank->driver()->available_memory(rank->device()));
  };
  CaptureCost cost{.buckets = static_cast<int>(worker.sizes().batches().sizes().size())};
  const std::int64_t before = available();

  Stopwatch stopwatch;
  worker.prime_rounds();
  cost.scratch_bytes = static_cast<std::int64_t>(scratch_pool_bytes(*rank));
  cost.priming_ms = stopwatch.lap_ms();
  const std::int64_t primed = available();
  worker.capture_rounds();
  cost.capture_ms = stopwatch.lap_ms();
  cost.other_bytes = before - available() - cost.scratch_bytes;
  cost.graph_bytes = primed - available();
  cost.costed_bytes = static_cast<std::int64_t>(worker.graph_stats().bytes);
  return cost;
}

}  // namespace draftgraph::bench
