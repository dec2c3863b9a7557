// The confidence scheduler at a shape that has only random weights, and so no real confidences.
#pragma once

#include "bench/whole_round.hpp"

namespace draftgraph::bench {

// Means for one round.
struct ScheduledRounds {
  double rows = 0;
  double tokens = 0;  // expected, if the synthetic confidences are true
  double ms = 0;      // measured, on the graphs that they led to
};

struct ScheduleEffect {
  int batch = 0;
  ScheduledRounds off;
  ScheduledRounds on;
};

// Draws confidences whose mean accepted length is `accepted_length`. Each request has a difficulty
// that lasts, and each round and draft some noise.
std::vector<ScheduleEffect> measure_schedule(const std::shared_ptr<Rank>& rank,
                                             const ModelShape& shape,
                                             const std::vector<Load>& loads, double accepted_length,
                                             int rounds);

}  // namespace draftgraph::bench
