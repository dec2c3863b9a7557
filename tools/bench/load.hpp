#pragma once

#include <vector>

#include "core/sequence.hpp"

namespace draftgraph::bench {

// A batch of requests that each hold `context` positions.
struct Load {
  int batch = 1;
  int context = 512;
  std::vector<int> contexts;  // what the first requests hold instead
  SeededSampling sampling{.temperature = 1};

  int context_of(int slot) const { return slot < std::ssize(contexts) ? contexts[slot] : context; }
  SeededSampling sampling_of(int slot) const {
    SeededSampling own = sampling;
    own.seed += slot;
    return own;
  }
};

// The batch up to which an engine's graphs are timed, unless a load needs more.
inline constexpr int kUsualMaxBatch = 64;

// What a model needs to serve any one of some loads.
struct Room {
  int slots = 0;
  int max_context = 0;
  int kv_tokens = 0;

  // Each request takes `growth` more positions while it is timed.
  static Room for_loads(const std::vector<Load>& loads, int growth);
  // Throws InvalidInput for a load that needs more slots or a longer context.
  void expect_fits(const Load& load, int growth) const;
};

}  // namespace draftgraph::bench
