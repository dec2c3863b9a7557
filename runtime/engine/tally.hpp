// Adds an engine's steps to its statistics.
#pragma once

#include "engine/job.hpp"

namespace draftgraph {

void tally_job(EngineStats& stats, const JobResult& result, bool used_graph);

// The rows of a round count as padding until this finds that a request has used them.
void tally_progress(EngineStats& stats, const Progress& progress);

}  // namespace draftgraph
