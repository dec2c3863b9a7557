// Notices a drafter that is not working. The text stays right, so nothing else would show it.
#pragma once

#include "draftgraph/drafter.hpp"
#include "draftgraph/engine_stats.hpp"

namespace draftgraph {

// Sets `accepted_length` and `warnings`. `request_rounds` counts each request of each round.
void judge_acceptance(EngineStats& stats, std::uint64_t request_rounds, const DrafterSpec& drafter);

}  // namespace draftgraph
