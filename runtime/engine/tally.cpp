#include "engine/tally.hpp"

namespace draftgraph {

void tally_job(EngineStats& stats, const JobResult& result, bool used_graph) {
  for (const auto phase : {&DeviceTimes::prefill, &DeviceTimes::draft, &DeviceTimes::verify,
                           &DeviceTimes::accept, &DeviceTimes::insert}) {
    stats.device_ms.*phase += result.ms.*phase;
  }
  (used_graph ? stats.graphs.hits : stats.graphs.eager_runs) += result.graphs;
  if (!result.outcomes.empty() && result.outcomes.front().round) ++stats.rounds;
  stats.prefill_tokens += result.prompt_rows;
  stats.graphs.rows += result.prompt_rows;
  stats.graphs.padding_rows += result.rows - result.prompt_rows;
}

void tally_progress(EngineStats& stats, const Progress& progress) {
  stats.output_tokens += progress.tokens.size();
  stats.cached_tokens += progress.cached_tokens;
  if (progress.finish != Finish::NotYet) ++stats.finished;
  if (progress.finish == Finish::Cancelled) ++stats.cancelled;
  if (!progress.round) return;
  for (int i = 0; i < progress.round->verified; ++i) ++stats.verified[i];
  for (int i = 0; i < progress.round->accepted; ++i) ++stats.accepted[i];
  stats.graphs.rows += progress.round->verified + 1;
  stats.graphs.padding_rows -= progress.round->verified + 1;
}

}  // namespace draftgraph
