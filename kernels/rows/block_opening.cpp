#include "rows/block_opening.hpp"

#include "core/phases.hpp"

namespace draftgraph::kernels {

OpenBlock open_block(Recorder& recorder, const SlotContexts& contexts, const Batch& batch,
                     int first, int count, const DraftBlock& shape) {
  OpenBlock block{recorder.scratch(sizeof(Sequence) * count),
                  recorder.scratch(sizeof(DraftFault) * count),
                  {recorder.scratch(sizeof(std::int32_t) * count * shape.rows_each),
                   scratch_plan(recorder, count, shape.rows_each)}};
  Launch launch{.name = "open_block"};
  auto* sequences = launch.writes<Sequence>(block.sequences);
  const BlockOpening opening{Contexts::declare(launch, contexts),
                             BatchColumns::declare(launch, batch),
                             first,
                             sequences,
                             launch.writes<DraftFault>(block.refusals),
                             {sequences,
                              shape.rows_each,
                              {},
                              shape.filler,
                              launch.writes<std::int32_t>(block.rows.tokens),
                              launch.writes<Row>(block.rows.plan.rows)},
                             shape.is_greedy};
  launch_in_phases(recorder, launch, opening, count);
  return block;
}

void share_refusals(Recorder& recorder, const Workspace& workspace, const SlotContexts& contexts,
                    const OpenBlock& block) {
  launch_vote(recorder, workspace, "share_refusals", [&](Launch& launch) {
    return RefusalBallot{launch.reads<Sequence>(block.sequences),
                         launch.reads<std::int32_t>(contexts.lost_rows),
                         launch.writes<DraftFault>(block.refusals), block.batch()};
  });
}

}  // namespace draftgraph::kernels
