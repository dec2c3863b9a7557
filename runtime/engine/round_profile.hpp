#pragma once

#include "engine/worker.hpp"

namespace draftgraph {

// Collective. The cost of each of an idle worker's rounds, as DraftBudget takes them: what
// EngineOptions::round_ms says, or else the device's time. All ranks get the first one's figures.
std::vector<RoundCost> profile_rounds(Worker& worker);

}  // namespace draftgraph
