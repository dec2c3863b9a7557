#pragma once

#include "bench/shapes.hpp"
#include "bench/timing.hpp"

namespace draftgraph::bench {

// The end of a draft step, alone: every position's Markov bias and draw at temperature 1, then
// dense q and the confidences. Each replay starts from the same logits and an empty L2.
Times time_select_chain(Rank& rank, const ModelShape& shape, int batch, int replays);

}  // namespace draftgraph::bench
