#include "sampling/verification.hpp"

#include "core/scalars.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {

Matrix as_aligned_floats(Recorder& recorder, const Matrix& values, const LogitEdits& edits,
                         bool will_change) {
  const bool has_edits = !edits.bias.empty() || !edits.allowed.empty();
  if (values.dtype == DType::F32 && has_aligned_quads(values) && !has_edits && !will_change)
    return values;
  Matrix floats = Matrix::scratch(recorder, DType::F32, values.rows, values.columns);
  Launch launch{.name = "widen", .variant = concat("widen ", name_of(values.dtype))};
  const Widening widening{reads(launch, values),
                          writes<float>(launch, floats),
                          values.rows,
                          values.columns,
                          reads<float>(launch, edits.bias),
                          edits.bias.empty() ? 1 : values.rows / edits.bias.rows,
                          reads<std::uint32_t>(launch, edits.allowed),
                          edits.first_token};
  if constexpr (kHasCuda) launch.gpu = widen_on_gpu(recorder.rank(), values.dtype, widening);
  launch.cpu = {Compute{[widening, has_edits, dtype = values.dtype] {
    for (int row = 0; row < widening.rows; ++row) {
      const std::span to(widening.to.row(row), widening.columns);
      load_floats(dtype, widening.from.data, widening.from.index(row), to);
      for (int column = 0; has_edits && column < widening.columns; ++column)
        to[column] = widening.edited(row, column, to[column]);
    }
  }}};
  recorder.launch(launch);
  return floats;
}

OpenVerification open_verification(Recorder& recorder, const Batch& batch,
                                   const Proposal& proposal) {
  const int requests = batch.slots.rows;
  const int drafts = proposal.tokens.columns;
  const std::size_t words = sizeof(std::int32_t) * requests * drafts;
  OpenVerification opened{recorder.scratch(sizeof(Sequence) * requests),
                          recorder.scratch(sizeof(DraftFault) * requests), proposal};
  const Buffer tokens = recorder.scratch(words);
  opened.proposal.tokens = {tokens, DType::I32, requests, drafts, drafts};
  Launch launch{.name = "open_verification"};
  const VerificationOpening opening{BatchColumns::declare(launch, batch),
                                    Integers::declare(launch, proposal.tokens),
                                    drafts,
                                    launch.writes<Sequence>(opened.sequences),
                                    launch.writes<DraftFault>(opened.refusals),
                                    launch.writes<std::int32_t>(tokens),
                                    reads<float>(launch, batch.min_p)};
  launch_for_each(recorder, launch, opening, requests);
  return opened;
}

void report_verdicts(Recorder& recorder, const OpenVerification& verification,
                     const Buffer& verdicts, const Buffer& status, const Commitments& out) {
  Launch launch{.name = "report_verdicts"};
  const VerdictReport report{launch.reads<Sequence>(verification.sequences),
                             launch.reads<DraftFault>(verification.refusals),
                             launch.reads<Verdict>(verdicts),
                             reads<std::int32_t>(launch, verification.proposal.tokens),
                             launch.declare<std::uint32_t>(status, AccessMode::Exchange),
                             out.tokens.columns,
                             writes<std::int32_t>(launch, out.tokens),
                             writes<std::int32_t>(launch, out.counts),
                             writes<std::int32_t>(launch, out.next_tokens),
                             writes<DraftFault>(launch, out.faults)};
  launch_for_each(recorder, launch, report, out.tokens.rows);
}

}  // namespace draftgraph::kernels
