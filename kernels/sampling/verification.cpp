#include "sampling/verification.hpp"

#include <bit>

#include "core/scalars.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {

Matrix as_aligned_floats(Recorder& recorder, const Matrix& values, bool will_change) {
  const bool is_aligned =
      values.stride % 4 == 0 && std::bit_cast<std::uintptr_t>(values.buffer.data()) % 16 == 0;
  if (values.dtype == DType::F32 && is_aligned && !will_change) return values;
  Matrix floats = Matrix::scratch(recorder, DType::F32, values.rows, values.columns);
  Launch launch{.name = "widen", .variant = concat("widen ", name_of(values.dtype))};
  const Widening widening{reads(launch, values), writes<float>(launch, floats), values.rows,
                          values.columns};
  if constexpr (kHasCuda) launch.gpu = widen_on_gpu(recorder.rank(), values.dtype, widening);
  launch.cpu = {Compute{[widening, dtype = values.dtype] {
    for (int row = 0; row < widening.rows; ++row) {
      load_floats(dtype, widening.from.data, widening.from.index(row),
                  std::span(widening.to.row(row), widening.columns));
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
                                    launch.writes<std::int32_t>(tokens)};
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
