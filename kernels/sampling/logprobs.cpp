#include "sampling/logprobs.hpp"

namespace draftgraph::kernels {

void find_logprobs(Recorder& recorder, const Workspace& workspace, const ShardedLogits& logits,
                   const Matrix& tokens, const Logprobs& out) {
  const ScratchScope scope(recorder.rank());
  const Buffer progress = recorder.scratch(sizeof(LogprobSearch::Progress) * logits.values.rows);
  for (int column = 0; column < out.values.columns; ++column) {
    launch_reduction(recorder, workspace, "find_logprobs", [&](Launch& launch) {
      return LogprobSearch{LogitRows::declare(launch, logits, AccessMode::Read),
                           reads<std::int32_t>(launch, tokens),
                           launch.writes<LogprobSearch::Progress>(progress),
                           column,
                           out.rows_each,
                           writes<float>(launch, out.values),
                           writes<std::int32_t>(launch, out.ids)};
    });
  }
}

}  // namespace draftgraph::kernels
