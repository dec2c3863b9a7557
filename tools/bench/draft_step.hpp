#pragma once

#include <vector>

#include "draftgraph/checkpoint.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::bench {

struct DraftStepOptions {
  int batch = 1;
  int context = 512;
  int replays = 200;
};

// The device time in ms of each warm replay of one graph that inserts a round's rows, runs the
// block and the LM head, samples the chain at temperature 1, and writes dense q and the
// confidences.
std::vector<double> time_draft_step(const std::shared_ptr<Rank>& rank, const Checkpoint& checkpoint,
                                    const DraftStepOptions& options);

// Bytes read plus bytes written per second by the best of several large device copies.
double measure_bandwidth(Rank& rank);

}  // namespace draftgraph::bench
