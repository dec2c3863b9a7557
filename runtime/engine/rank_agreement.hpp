// What the engine's ranks confirm with each other on the host. All of these are collective.
#pragma once

#include <span>

#include "engine/scheduler.hpp"

namespace draftgraph {

void agree_on_options(Rank& rank, const EngineOptions& options, int drafts);

// The one that was given, or else one that the first rank draws.
std::uint64_t agree_on_seed(Rank& rank, std::optional<std::uint64_t> given);

// Each process submits its own copy of a request.
void agree_on_request(Rank& rank, const Request& request);

// Throws unless every rank's results are valid, so that all report a step or none does. With
// `compare`, they must also be the same.
void agree_on_outcomes(Rank& rank, std::span<const Outcome> outcomes, bool compare);

void agree_on_job(Rank& rank, const Job& job);

void agree_on_kept_slots(Rank& rank, std::span<const KeptSlot> kept);

}  // namespace draftgraph
