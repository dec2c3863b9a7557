#include "rows/bookkeeping.hpp"

#include "core/for_each.hpp"

namespace draftgraph::kernels {
namespace {

template <typename T>
Buffer first(const Buffer& buffer, int count) {
  return buffer.slice(0, count * sizeof(T));
}

template <typename T>
RoundCommit::RowCopy<T> declare_copy(Launch& launch, const Matrix& from, const Matrix& to,
                                     int rows) {
  return {reads<T>(launch, from.slice_rows(0, rows)), writes<T>(launch, to.slice_rows(0, rows)),
          from.columns};
}

}  // namespace

TokenRows lay_out_block(Recorder& recorder, const Buffer& sequences, int batch, int rows_each,
                        const Matrix& drafts, std::int32_t filler) {
  TokenRows rows{recorder.scratch(sizeof(std::int32_t) * batch * rows_each),
                 {recorder.scratch(sizeof(Span) * batch), batch, rows_each}};
  Launch launch{.name = "lay_out_block"};
  const BlockLayout layout{launch.reads<Sequence>(first<Sequence>(sequences, batch)),
                           rows_each,
                           reads<std::int32_t>(launch, drafts.slice_rows(0, batch)),
                           filler,
                           {launch.writes<std::int32_t>(rows.tokens), rows_each},
                           launch.writes<Span>(rows.layout.spans)};
  launch_for_each(recorder, launch, layout, batch);
  return rows;
}

TokenRows lay_out_step(Recorder& recorder, const Buffer& sequences, const Matrix& tokens,
                       int offset) {
  const int batch = tokens.rows;
  TokenRows rows{recorder.scratch(sizeof(std::int32_t) * batch),
                 {recorder.scratch(sizeof(Span) * batch), batch, 1}};
  Launch launch{.name = "lay_out_step"};
  const StepLayout layout{launch.reads<Sequence>(first<Sequence>(sequences, batch)),
                          reads<std::int32_t>(launch, tokens), offset,
                          launch.writes<std::int32_t>(rows.tokens),
                          launch.writes<Span>(rows.layout.spans)};
  launch_for_each(recorder, launch, layout, batch);
  return rows;
}

Buffer gather_sequences(Recorder& recorder, const Buffer& states, const Buffer& slots, int batch,
                        const Buffer& ends) {
  Buffer sequences = recorder.scratch(sizeof(Sequence) * batch);
  Launch launch{.name = "gather_sequences"};
  const SequenceGather gather{launch.reads<Sequence>(states),
                              launch.reads<std::int32_t>(first<std::int32_t>(slots, batch)),
                              launch.reads<std::int32_t>(ends), launch.writes<Sequence>(sequences)};
  launch_for_each(recorder, launch, gather, batch);
  return sequences;
}

Buffer commit_round(Recorder& recorder, const Buffer& sequences, int batch,
                    const RoundRecord& round, const Buffer& states, const RoundRecord& report,
                    const Histories& histories) {
  Buffer committed = recorder.scratch(sizeof(Span) * batch);
  Launch launch{.name = "commit_round"};
  const RoundCommit commit{
      launch.reads<Sequence>(first<Sequence>(sequences, batch)),
      launch.reads<Verdict>(first<Verdict>(round.verdicts, batch)),
      launch.writes<Sequence>(states),
      launch.writes<Span>(committed),
      launch.writes<Verdict>(first<Verdict>(report.verdicts, batch)),
      declare_copy<std::int32_t>(launch, round.drafts, report.drafts, batch),
      declare_copy<float>(launch, round.confidences, report.confidences, batch),
      declare_copy<std::int32_t>(launch, round.invalid_drafts, report.invalid_drafts, batch),
      histories.declare(launch, AccessMode::Write)};
  launch_for_each(recorder, launch, commit, batch);
  return committed;
}

}  // namespace draftgraph::kernels
