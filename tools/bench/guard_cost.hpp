#pragma once

#include "bench/timing.hpp"

namespace draftgraph::bench {

// Host milliseconds for one call, with the capture rules and straight on the driver, in pairs.
struct GuardCost {
  Times guarded;
  Times bare;
};

// Of a launch that declares 8 buffers, inside a capture.
GuardCost time_launch_guards(Rank& rank, int repeats);
// Of replaying a graph from a cache of 16.
GuardCost time_replay_guards(Rank& rank, int repeats);

}  // namespace draftgraph::bench
