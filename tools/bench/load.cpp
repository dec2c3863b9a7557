#include "bench/load.hpp"

#include <algorithm>

#include "cache/kv_cache.hpp"
#include "common/limits.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::bench {

Room Room::for_loads(const std::vector<Load>& loads, int growth) {
  if (loads.empty()) fail(ErrorCode::InvalidInput, "a workload needs a batch and a context");
  Room room;
  for (const Load& load : loads) {
    expect_within("the batch", load.batch, 1, kMaxBatch);
    expect_within<std::ptrdiff_t>("the count of contexts", std::ssize(load.contexts), 0,
                                  load.batch);
    std::int64_t tokens = 0;
    for (int slot = 0; slot < load.batch; ++slot) {
      const int context = load.context_of(slot);
      expect_within("the context", context, 0, kMaxContext - growth);
      room.max_context = std::max(room.max_context, context + growth);
      tokens += context + growth + kBlockTokens;
    }
    expect_within<std::int64_t>("the positions of all requests", tokens, 1, kMaxKvTokens);
    room.slots = std::max(room.slots, load.batch);
    room.kv_tokens = std::max(room.kv_tokens, static_cast<int>(tokens));
  }
  return room;
}

void Room::expect_fits(const Load& load, int growth) const {
  expect_within("the batch", load.batch, 1, slots);
  for (int slot = 0; slot < load.batch; ++slot)
    expect_within("the context", load.context_of(slot), 0, max_context - growth);
}

}  // namespace draftgraph::bench
