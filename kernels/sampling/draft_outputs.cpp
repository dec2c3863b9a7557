#include "sampling/draft_outputs.hpp"

#include "core/for_each.hpp"
#include "core/scalars.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {
namespace {

float project_confidence(const DraftReport& report, int row) {
  const std::vector<float> hidden =
      load_floats(report.dtype, report.hidden.data, report.hidden.index(row), report.hidden_size);
  const std::vector<float> latent =
      load_floats(report.dtype, report.markov_w1.data,
                  report.markov_w1.index(report.previous_token(row)), report.markov_rank);
  return dot(hidden.data(), report.weight, report.hidden_size) * report.hidden_scale.of_row(row) +
         dot(latent.data(), report.weight + report.hidden_size, report.markov_rank);
}

void draft_outputs_on_cpu(const DraftReport& report) {
  for (int index = 0; index < report.logits.batch; ++index) report.write_fault(index);
  for (int row = 0; row < report.logits.rows(); ++row) {
    if (report.confidences.data != nullptr) {
      report.write_confidence(row, project_confidence(report, row));
    }
    report.write_normaliser(row);
    if (!report.lacks_q(row)) continue;
    for (int column = 0; column < report.q_columns(); column += kTokensPerDraw) {
      report.write_q<1>(row, column, kTokensPerDraw);
    }
  }
}

}  // namespace

void write_draft_outputs(Recorder& recorder, const ChosenDrafts& drafts, const ConfidenceHead& head,
                         const Matrix& probabilities, const Matrix& confidences,
                         const Matrix& faults, const ServerOutputs& server) {
  const Matrix& hidden = drafts.hidden.values;
  const int batch = drafts.logits.base.batch();
  const int head_inputs = static_cast<int>(head.weight.size() / sizeof(float));
  const DType dtype = hidden.empty() ? DType::BF16 : hidden.dtype;  // without it any variant does
  Launch launch{.name = "draft_outputs", .variant = concat("draft outputs ", name_of(dtype))};
  const DraftReport report{
      dtype,
      LogitRows::declare(launch, drafts.logits.base, AccessMode::Read),
      launch.reads<Summary>(drafts.summaries),
      reads<std::int32_t>(launch, drafts.tokens.slice_rows(0, batch)),
      reads(launch, hidden),
      drafts.hidden.declare_scale(launch),
      hidden.columns,
      reads(launch, drafts.logits.markov_w1),
      std::max(0, head_inputs - hidden.columns),
      launch.reads<float>(head.weight),
      head.bias,
      writes<float>(launch, probabilities.slice_rows(0, drafts.logits.base.values.rows)),
      writes<float>(launch, confidences.slice_rows(0, batch)),
      writes<DraftFault>(launch, faults.slice_rows(0, batch)),
      launch.reads<std::int32_t>(drafts.lost_rows),
      static_cast<int>(drafts.lost_rows.size() / sizeof(std::int32_t)),
      drafts.status.empty() ? nullptr
                            : launch.declare<std::uint32_t>(drafts.status, AccessMode::Exchange),
      launch.reads<DraftFault>(drafts.refusals),
      writes<std::int64_t>(launch, server.checked_tokens),
      server.filler_token,
      launch.writes<std::uint32_t>(server.fault_counts),
      writes<float>(launch, server.logits_by_slot),
      has_aligned_quads(server.logits_by_slot),
      reads<std::int32_t>(launch, server.top_ids),
      reads<float>(launch, server.top_probabilities),
      writes<float>(launch, server.normalisers)};
  if constexpr (kHasCuda) launch.gpu = draft_outputs_on_gpu(recorder.rank(), report);
  launch.cpu = {Compute{[report] { draft_outputs_on_cpu(report); }}};
  recorder.launch(launch);
}

void write_filler_logits(Recorder& recorder, const Matrix& slots, const ChosenDrafts& drafts,
                         int first, const Matrix& faults, const ServerOutputs& server) {
  if (server.logits_by_slot.empty() || server.filler_token < 0) return;
  const ShardedLogits& logits = drafts.logits.base;
  Launch launch{.name = "filler_logits"};
  const FillerLogits filler{LogitRows::declare(launch, logits, AccessMode::Read),
                            Integers::declare(launch, slots),
                            first,
                            server.logits_by_slot.rows / logits.rows_each,
                            reads<DraftFault>(launch, faults),
                            server.filler_token,
                            writes<float>(launch, server.logits_by_slot)};
  launch_for_cells(recorder, launch, filler, logits.values.rows, FillerLogits::kLanes);
}

}  // namespace draftgraph::kernels
