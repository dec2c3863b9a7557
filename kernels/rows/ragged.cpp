#include "rows/ragged.hpp"

#include "core/for_each.hpp"
#include "core/phases.hpp"
#include "core/sort.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {
namespace {

RaggedBlock scratch_block(Recorder& recorder, int batch, int rows, const Matrix& drafts,
                          const Buffer& first_rows) {
  return {{recorder.scratch(sizeof(std::int32_t) * rows),
           {recorder.scratch(sizeof(Row) * rows), rows, batch, drafts.columns + 1}},
          first_of<std::int32_t>(first_rows, batch + 1),
          recorder.scratch(sizeof(Sequence) * rows)};
}

RaggedLayout declare_layout(Launch& launch, const Buffer& sequences, const Matrix& drafts,
                            const RaggedBlock& block) {
  const int batch = block.rows.plan.runs;
  return {reads<std::int32_t>(launch, drafts.slice_rows(0, batch)),
          launch.reads<Sequence>(first_of<Sequence>(sequences, batch)),
          batch,
          launch.reads<std::int32_t>(block.first_rows),
          launch.writes<std::int32_t>(block.rows.tokens),
          launch.writes<Row>(block.rows.plan.rows),
          launch.writes<Sequence>(block.row_sequences)};
}

}  // namespace

RaggedBlock allot_rows(Recorder& recorder, const Buffer& sequences, int batch, int rows,
                       const Matrix& drafts, const Matrix& confidences, const Buffer& first_rows) {
  const int rows_each = drafts.columns + 1;
  const int places = batch * rows_each;
  if (rows < batch || rows > places) {
    fail(ErrorCode::Misuse, batch, " sequences take ", batch, " to ", places, " rows, not ", rows);
  }
  RaggedBlock block = scratch_block(recorder, batch, rows, drafts, first_rows);
  const ScratchScope scope(recorder.rank());
  const RankedClaims ranked = rank_claims(recorder, sequences, batch, confidences);
  Launch launch{.name = "allot_rows"};
  const RowAllotment allotment{RowShares::declare(launch, ranked, rows_each), rows,
                               launch.writes<std::int32_t>(block.first_rows),
                               declare_layout(launch, sequences, drafts, block)};
  launch_in_phases(recorder, launch, allotment, 1);
  return block;
}

RankedClaims rank_claims(Recorder& recorder, const Buffer& sequences, int batch,
                         const Matrix& confidences) {
  const int rows_each = confidences.columns + 1;
  const Buffer claims = recorder.scratch(sizeof(Candidate) * batch * rows_each);
  Launch launch{.name = "claim_rows"};
  const RowClaims claiming{reads<float>(launch, confidences.slice_rows(0, batch)),
                           launch.reads<Sequence>(first_of<Sequence>(sequences, batch)), batch,
                           rows_each, launch.writes<Candidate>(claims)};
  launch_for_each(recorder, launch, claiming, batch);
  return {claims, sort_candidates(recorder, claims)};
}

RaggedBlock lay_out_ragged(Recorder& recorder, const Buffer& sequences, int batch, int rows,
                           const Matrix& drafts, const Buffer& first_rows) {
  RaggedBlock block = scratch_block(recorder, batch, rows, drafts, first_rows);
  Launch launch{.name = "lay_out_ragged"};
  const RaggedLayout layout = declare_layout(launch, sequences, drafts, block);
  launch_for_each(recorder, launch, layout, rows);
  return block;
}

}  // namespace draftgraph::kernels
