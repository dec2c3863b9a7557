#include "rows/context.hpp"

#include "core/for_each.hpp"

namespace draftgraph::kernels {
namespace {

Contexts declare_contexts(Launch& launch, const SlotContexts& contexts) {
  const auto row_bytes = size_of(contexts.dtype) * contexts.kv.shape.token_elements();
  return {KvPages::declare(launch, contexts.kv, AccessMode::Write),
          launch.writes<std::int32_t>(contexts.lengths),
          contexts.is_stamped ? static_cast<int>(row_bytes) : 0};
}

}  // namespace

AdmittedRows admit_rows(Recorder& recorder, const SlotContexts& contexts, const TapRows& rows,
                        int tap_rows, int vocabulary) {
  const int requests = rows.slots.rows;
  AdmittedRows admitted{
      recorder.scratch(sizeof(Span) * tap_rows), recorder.scratch(sizeof(Admitted) * requests),
      rows.tokens.empty() ? Buffer() : recorder.scratch(sizeof(std::int32_t) * tap_rows)};
  Launch launch{.name = "admit_rows"};
  const RowAdmission admission{declare_contexts(launch, contexts),
                               Integers::declare(launch, rows.slots),
                               Integers::declare(launch, rows.positions),
                               Integers::declare(launch, rows.counts),
                               Integers::declare(launch, rows.offsets),
                               requests,
                               tap_rows,
                               launch.writes<Admitted>(admitted.requests),
                               launch.writes<Span>(admitted.spans),
                               Integers::declare(launch, rows.tokens),
                               rows.tokens.columns,
                               vocabulary,
                               launch.writes<std::int32_t>(admitted.tokens)};
  launch_in_phases(recorder, launch, admission, 1);
  return admitted;
}

RowLayout join_rows(Recorder& recorder, const RowLayout& rows, int rows_each) {
  // As large as any `rows_each` needs, so that priming one covers all.
  RowLayout joined{recorder.scratch(sizeof(Span) * rows.rows()), rows.rows() / rows_each,
                   rows_each};
  Launch launch{.name = "join_rows"};
  const RowJoin join{launch.reads<Span>(rows.spans), rows_each, launch.writes<Span>(joined.spans)};
  launch_for_each(recorder, launch, join, joined.sequences);
  return joined;
}

void revoke_stalled_rows(Recorder& recorder, const Workspace& workspace,
                         const SlotContexts& contexts, const AdmittedRows& admitted) {
  Launch launch{.name = "revoke_stalled_rows"};
  const RowRevocation revocation{
      declare_contexts(launch, contexts), launch.reads<Admitted>(admitted.requests),
      launch.declare<std::uint32_t>(workspace.exchange().status().on_device, AccessMode::Exchange)};
  launch_for_each(recorder, launch, revocation,
                  static_cast<int>(admitted.requests.size() / sizeof(Admitted)));
}

OpenBlock open_block(Recorder& recorder, const SlotContexts& contexts, const Batch& batch,
                     int rows_each, std::int32_t filler, bool is_greedy) {
  const int requests = batch.slots.rows;
  OpenBlock block{recorder.scratch(sizeof(Sequence) * requests),
                  recorder.scratch(sizeof(DraftFault) * requests),
                  {recorder.scratch(sizeof(std::int32_t) * requests * rows_each),
                   {recorder.scratch(sizeof(Span) * requests), requests, rows_each}}};
  Launch launch{.name = "open_block"};
  auto* sequences = launch.writes<Sequence>(block.sequences);
  const BlockOpening opening{declare_contexts(launch, contexts),
                             BatchColumns::declare(launch, batch),
                             sequences,
                             launch.writes<DraftFault>(block.refusals),
                             {sequences,
                              rows_each,
                              {},
                              filler,
                              {launch.writes<std::int32_t>(block.rows.tokens), rows_each},
                              launch.writes<Span>(block.rows.layout.spans)},
                             is_greedy};
  launch_in_phases(recorder, launch, opening, requests);
  return block;
}

void share_refusals(Recorder& recorder, const Workspace& workspace, const SlotContexts& contexts,
                    const OpenBlock& block) {
  launch_vote(recorder, workspace, "share_refusals", [&](Launch& launch) {
    return RefusalBallot{launch.reads<Sequence>(block.sequences),
                         launch.reads<std::int32_t>(contexts.kv.lost_rows),
                         launch.writes<DraftFault>(block.refusals), block.rows.layout.sequences};
  });
}

}  // namespace draftgraph::kernels
