#include "rows/ragged.hpp"

#include "core/for_each.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {

RaggedBlock allot_rows(Recorder& recorder, const Buffer& sequences, int batch, int rows,
                       const Matrix& drafts, const Matrix& confidences, const Buffer& first_rows) {
  const int rows_each = drafts.columns + 1;
  const int places = batch * rows_each;
  if (rows < batch || rows > places) {
    fail(ErrorCode::Misuse, batch, " sequences take ", batch, " to ", places, " rows, not ", rows);
  }
  RaggedBlock block{{recorder.scratch(sizeof(std::int32_t) * rows),
                     {recorder.scratch(sizeof(Span) * rows), rows, 1}},
                    {{recorder.scratch(sizeof(Span) * batch), batch, rows_each},
                     first_rows.slice(0, sizeof(std::int32_t) * (batch + 1))},
                    recorder.scratch(sizeof(Sequence) * rows)};
  Launch launch{.name = "allot_rows"};
  const RowAllotment allotment{
      reads<float>(launch, confidences.slice_rows(0, batch)),
      reads<std::int32_t>(launch, drafts.slice_rows(0, batch)),
      launch.reads<Sequence>(sequences.slice(0, sizeof(Sequence) * batch)),
      batch,
      rows_each,
      rows,
      launch.writes<Candidate>(recorder.scratch(sizeof(Candidate) * places)),
      launch.writes<std::uint8_t>(recorder.scratch(places)),
      launch.writes<std::int32_t>(block.runs.first_rows),
      launch.writes<Span>(block.runs.layout.spans),
      launch.writes<std::int32_t>(block.rows.tokens),
      launch.writes<Span>(block.rows.layout.spans),
      launch.writes<Sequence>(block.row_sequences)};
  launch_in_phases(recorder, launch, allotment, 1);
  return block;
}

}  // namespace draftgraph::kernels
