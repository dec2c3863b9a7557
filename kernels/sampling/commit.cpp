#include "sampling/commit.hpp"

#include "core/for_each.hpp"

namespace draftgraph::kernels {
namespace {

template <typename T>
RoundCommit::RowCopy<T> declare_copy(Launch& launch, const Matrix& from, const Matrix& to,
                                     int rows) {
  return {reads<T>(launch, from.slice_rows(0, rows)), writes<T>(launch, to.slice_rows(0, rows)),
          from.columns};
}

}  // namespace

Buffer commit_round(Recorder& recorder, const Buffer& sequences, int batch,
                    const RoundRecord& round, const Buffer& states, const RoundRecord& report,
                    const Histories& histories) {
  Buffer committed = recorder.scratch(sizeof(Span) * batch);
  Launch launch{.name = "commit_round"};
  const RoundCommit commit{
      launch.reads<Sequence>(first_of<Sequence>(sequences, batch)),
      launch.reads<Verdict>(first_of<Verdict>(round.verdicts, batch)),
      launch.writes<Sequence>(states),
      launch.writes<Span>(committed),
      launch.writes<Verdict>(first_of<Verdict>(report.verdicts, batch)),
      declare_copy<std::int32_t>(launch, round.drafts, report.drafts, batch),
      declare_copy<float>(launch, round.confidences, report.confidences, batch),
      declare_copy<std::int32_t>(launch, round.invalid_drafts, report.invalid_drafts, batch),
      histories.declare(launch, AccessMode::Write)};
  launch_for_each(recorder, launch, commit, batch);
  return committed;
}

}  // namespace draftgraph::kernels
