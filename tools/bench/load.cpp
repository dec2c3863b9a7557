#include "bench/load.hpp"

#include <algorithm>

#include "cache/kv_cache.hpp"
#include "common/limits.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::bench {

Room Room::for_loads(const std::vector<Load>& loads, int growth) {
  if (loads.empty()) fail(ErrorCode::InvalidInput, "a workload needs a batch and a context");
  Room room;
  for (const auto [batch, context, longest] : loads) {
    expect_within("the batch", batch, 1, kMaxBatch);
    expect_within("the context", context, 0, kMaxContext - growth);
    expect_within("the longest context", longest, 0, kMaxContext - growth);
    const std::int64_t tokens = longest + std::int64_t{batch} * (context + growth + kBlockTokens);
    expect_within<std::int64_t>("the positions of all requests", tokens, 1, kMaxKvTokens);
    room.slots = std::max(room.slots, batch);
    room.max_context = std::max(room.max_context, std::max(context, longest) + growth);
    room.kv_tokens = std::max(room.kv_tokens, static_cast<int>(tokens));
  }
  return room;
}

void Room::expect_fits(const Load& load, int growth) const {
  expect_within("the batch", load.batch, 1, slots);
  expect_within("the context", std::max(load.context, load.longest), 0, max_context - growth);
}

}  // namespace draftgraph::bench
