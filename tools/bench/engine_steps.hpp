// Engine::step as its caller sees it, on the host's clock.
#pragma once

#include "bench/load.hpp"
#include "bench/shapes.hpp"
#include "bench/timing.hpp"
#include "draftgraph/engine.hpp"

namespace draftgraph::bench {

struct RoundTimes {
  Times host;    // from one step's return to the next's
  Times device;  // between events around the graph of the round that the step reported
};

// Sampled rounds of a target and its drafter, from prompts of `load.context` tokens on.
RoundTimes time_rounds(const std::shared_ptr<RankGroup>& group, const ModelShape& shape,
                       const Load& load, int rounds, bool streams_layers = false);

// The steps that take prompts through a target with no drafter, until all have their first token.
Times time_prefill(const std::shared_ptr<RankGroup>& group, const ModelShape& shape, int tokens,
                   int repeats, int prompts = 1);

// One of the load's, with its context as the prompt. No stop token ends it.
Request request_of(const ModelShape& shape, const Load& load, int slot, int max_tokens);

// Throws unless the two are equal.
void expect_finish(Finish finish, Finish expected);
double expect_timed(std::optional<double> round_ms);

}  // namespace draftgraph::bench
