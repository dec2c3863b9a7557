#include "sampling/penalties.hpp"

#include "core/for_each.hpp"

namespace draftgraph::kernels {

void clear_counts(Recorder& recorder, const Matrix& counts) {
  Launch launch{.name = "clear_counts"};
  const CountClearing clearing{writes<TokenCount>(launch, counts), counts.columns};
  launch_for_cells(recorder, launch, clearing, counts.rows, kHistoryLanes);
}

Histories count_histories(Recorder& recorder, const Batch& batch, const ShardedLogits& logits,
                          const Buffer& refusals) {
  const int requests = logits.batch();
  Histories histories{recorder.scratch(sizeof(Penalties) * requests),
                      Matrix::scratch(recorder, DType::I32, requests, logits.values.columns),
                      logits.first_token};
  clear_counts(recorder, histories.counts);
  Launch launch{.name = "count_histories"};
  const HistoryCounting counting{Integers::declare(launch, batch.slots),
                                 Integers::declare(launch, batch.positions),
                                 Integers::declare(launch, batch.anchors),
                                 reads<float>(launch, batch.repetition_penalties),
                                 reads<float>(launch, batch.presence_penalties),
                                 reads<float>(launch, batch.frequency_penalties),
                                 Integers::declare(launch, batch.history),
                                 batch.history.rows,
                                 batch.history.columns,
                                 Integers::declare(launch, batch.prompt_lengths),
                                 logits.vocabulary,
                                 histories.declare(launch, AccessMode::Write),
                                 launch.writes<Penalties>(histories.penalties),
                                 launch.writes<Sequence>(logits.sequences),
                                 launch.writes<DraftFault>(refusals)};
  launch_for_cells(recorder, launch, counting, requests, kHistoryLanes);
  return histories;
}

}  // namespace draftgraph::kernels
