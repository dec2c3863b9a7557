#include "engine/steps.hpp"

#include "core/words.hpp"
#include "engine/phase_range.hpp"
#include "rows/elementwise.hpp"
#include "rows/ragged.hpp"

namespace draftgraph {
namespace {

template <typename T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

}  // namespace

Steps::Steps(Rank& rank, const Decoder& target, Drafter* drafter, const JobQueue& queue,
             const EngineOptions& options, int largest_chunk)
    : rank_(rank),
      target_(target),
      drafter_(drafter),
      queue_(queue),
      dtype_(options.dtype),
      states_(rank.allocate(options.max_batch * sizeof(Sequence))),
      histories_(rank, options.max_batch, target.shard().vocabulary),
      chunk_tokens_(rank.allocate(largest_chunk * sizeof(std::int32_t))),
      chunk_span_(rank.allocate(sizeof(Span))) {}

void Steps::place(const Sequence& sequence) const {
  Recorder recorder(rank_);
  kernels::write_words(recorder, states_.slice(sequence.slot * sizeof(Sequence), sizeof(Sequence)),
                       bytes_of(sequence));
}

void Steps::place(const Transcript& transcript, int slot) const {
  place(transcript.sequence(slot));
  Recorder recorder(rank_);
  histories_.restate(recorder, transcript, slot);
}

void Steps::stage(const Chunk& chunk) const {
  Recorder recorder(rank_);
  kernels::write_words(recorder, chunk_tokens_,
                       std::as_bytes(chunk.context.subspan(chunk.span.start)));
  kernels::write_words(recorder, chunk_span_, bytes_of(chunk.span));
}

void Steps::record_round(Recorder& recorder, int batch) const {
  const Buffer sequences = queue_.open(recorder, states_, batch);
  draft(recorder, sequences, batch);
  close_round(recorder, sequences, batch, verify_all(recorder, sequences, batch));
}

void Steps::record_drafts(Recorder& recorder, int batch) const {
  draft(recorder, queue_.open(recorder, states_, batch), batch);
}

void Steps::record_ragged_rest(Recorder& recorder, int batch, int rows) const {
  const Buffer sequences = queue_.gather(recorder, states_, batch);
  close_round(recorder, sequences, batch, verify_ragged(recorder, sequences, batch, rows));
}

void Steps::draft(Recorder& recorder, const Buffer& sequences, int batch) const {
  if (drafter_ != nullptr) {
    const PhaseRange range("draft");
    drafter_->draft(recorder, as_batch(sequences, batch));
  }
  queue_.mark(recorder, Mark::Drafted);
}

auto Steps::verify_all(Recorder& recorder, const Buffer& sequences, int batch) const
    -> Verification {
  const PhaseRange range("verify");
  const kernels::TokenRows rows =
      kernels::lay_out_block(recorder, sequences, batch, drafted().tokens);
  const Taps taps = scratch_taps(recorder, rows.plan.count);
  return {rows, {}, taps, target_.score(recorder, {rows, taps}, sequences, rows.plan.longest_run)};
}

auto Steps::verify_ragged(Recorder& recorder, const Buffer& sequences, int batch, int rows) const
    -> Verification {
  const PhaseRange range("verify");
  const auto [block, first_rows, row_sequences] =
      kernels::allot_rows(recorder, sequences, batch, rows, drafted().tokens, drafted().confidences,
                          queue_.report().first_rows);
  const Taps taps = scratch_taps(recorder, rows);
  return {block, first_rows, taps, target_.score(recorder, {block, taps}, row_sequences, 1)};
}

// The drafter's insert closes a round rather than opening the next, so the taps are only scratch,
// and the draft K and V are complete whenever the host looks.
void Steps::close_round(Recorder& recorder, const Buffer& sequences, int batch,
                        const Verification& verified) const {
  queue_.mark(recorder, Mark::Verified);
  const Buffer committed = accept(recorder, sequences, batch, verified, drafted());
  queue_.mark(recorder, Mark::Accepted);
  if (drafter_ != nullptr) {
    const PhaseRange range("insert");
    TapRows kept = as_tap_rows(committed, batch, verified.rows.tokens, verified.rows.plan.count);
    if (!verified.first_rows.empty())
      kept.offsets = {verified.first_rows, DType::I32, batch + 1, 1, 1};
    drafter_->insert(recorder, verified.taps.values, kept);
  }
  queue_.publish(recorder);
}

Buffer Steps::accept(Recorder& recorder, const Buffer& sequences, int batch,
                     const Verification& verified, const DraftOutputs& drafted) const {
  const PhaseRange range("accept");
  const kernels::Workspace& workspace = target_.workspace();
  const Buffer verdicts = recorder.scratch(batch * sizeof(kernels::Verdict));
  const kernels::RowHistories histories{
      histories_.on_device(), verified.rows.tokens,
      verified.first_rows.empty() ? Buffer() : verified.rows.plan.rows};
  const kernels::TargetDistribution distribution =
      kernels::find_distribution(recorder, workspace, verified.logits, histories);
  kernels::judge_drafts(recorder, workspace, distribution, drafted.proposal(), verdicts,
                        verified.first_rows);
  kernels::draw_next_token(recorder, workspace, distribution, drafted.proposal(), verdicts,
                           verified.first_rows);
  return kernels::commit_round(recorder, sequences, batch,
                               {verdicts, drafted.tokens, drafted.confidences, drafted.faults},
                               states_, queue_.report().round, histories_.on_device());
}

void Steps::record_chunk(Recorder& recorder, int rows) const {
  const Buffer sequence = queue_.open(recorder, states_, 1);
  const kernels::TokenRows chunk{chunk_tokens_,
                                 kernels::plan_spans(recorder, chunk_span_, 1, rows)};
  const Taps taps = scratch_taps(recorder, rows);
  const kernels::Activations hidden = target_.forward(recorder, {.rows = chunk, .taps = taps});
  if (drafter_ != nullptr)
    drafter_->insert(recorder, taps.values, as_tap_rows(chunk_span_, 1, chunk_tokens_, rows));
  const kernels::Activations last = kernels::pick_last_row(recorder, hidden, chunk_span_);
  accept(recorder, sequence, 1, {.logits = target_.logits(recorder, last, sequence, 1)}, {});
  queue_.publish(recorder);
}

Taps Steps::scratch_taps(Recorder& recorder, int rows) const {
  if (drafter_ == nullptr || drafter_->spec().taps.empty()) return {};
  const DrafterSpec& spec = drafter_->spec();
  const int width = static_cast<int>(spec.taps.size()) * spec.hidden_size;
  return {spec.taps, Matrix::scratch(recorder, dtype_, rows, width)};
}

}  // namespace draftgraph
