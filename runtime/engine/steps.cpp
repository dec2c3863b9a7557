#include "engine/steps.hpp"

#include "core/words.hpp"
#include "engine/phase_range.hpp"
#include "rows/ragged.hpp"

namespace draftgraph {
namespace {

template <typename T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// Of runs that lie end to end.
TapRows with_offsets(TapRows rows, const Buffer& offsets) {
  if (!offsets.empty()) rows.offsets = {offsets, DType::I32, rows.slots.rows + 1, 1, 1};
  return rows;
}

}  // namespace

Steps::Steps(Rank& rank, const Decoder& target, Drafter* drafter, const JobQueue& queue,
             const EngineOptions& options, const GraphSizes& sizes)
    : rank_(rank),
      target_(target),
      drafter_(drafter),
      queue_(queue),
      dtype_(options.dtype),
      schedules_drafts_(options.schedule_drafts),
      states_(rank.allocate(options.max_batch * sizeof(Sequence))),
      histories_(rank, options.max_batch, target.shard().vocabulary),
      staged_{rank.allocate(sizeof(kernels::PassCounts)),
              rank.allocate(sizes.batches().sizes().back() * sizeof(Span)),
              rank.allocate(sizes.passes().sizes().back() * sizeof(std::int32_t))},
      scored_{rank.allocate(sizes.batches().sizes().back() * sizeof(Sequence)),
              queue.report().first_rows},
      scored_hidden_(target.allocate_hidden(sizes.scored_rows().sizes().back())) {}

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

void Steps::stage(const Job& job) const {
  std::vector<Span> spans;
  std::vector<std::int32_t> tokens;
  for (const bool draws : {true, false}) {  // as PassCounts has them
    for (const Chunk& chunk : job.chunks) {
      if (chunk.draws != draws) continue;
      spans.push_back(chunk.span);
      tokens.insert(tokens.end(), chunk.context.begin() + chunk.span.start, chunk.context.end());
    }
  }
  const kernels::PassCounts counts{static_cast<int>(job.entries.size()), job.rows,
                                   static_cast<int>(spans.size()), job.draws()};
  Recorder recorder(rank_);
  kernels::write_words(recorder, staged_.counts, bytes_of(counts));
  kernels::write_words(recorder, staged_.chunks, std::as_bytes(std::span(spans)));
  kernels::write_words(recorder, staged_.tokens, std::as_bytes(std::span(tokens)));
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
  const Buffer committed = accept(recorder, sequences, batch, verified);
  queue_.mark(recorder, Mark::Accepted);
  if (drafter_ != nullptr) {
    const PhaseRange range("insert");
    const TapRows kept =
        as_tap_rows(committed, batch, verified.rows.tokens, verified.rows.plan.count);
    drafter_->insert(recorder, verified.taps.values, with_offsets(kept, verified.first_rows));
  }
  queue_.publish(recorder);
}

Buffer Steps::accept(Recorder& recorder, const Buffer& sequences, int batch,
                     const Verification& verified) const {
  const PhaseRange range("accept");
  const DraftOutputs drafts = drafted();
  const kernels::Workspace& workspace = target_.workspace();
  const Buffer verdicts = recorder.scratch(batch * sizeof(kernels::Verdict));
  const kernels::RowHistories histories{
      histories_.on_device(), verified.rows.tokens,
      verified.first_rows.empty() ? Buffer() : verified.rows.plan.rows};
  const kernels::TargetDistribution distribution =
      kernels::find_distribution(recorder, workspace, verified.logits, histories);
  kernels::judge_drafts(recorder, workspace, distribution, drafts.proposal(), verdicts,
                        verified.first_rows);
  kernels::draw_next_token(recorder, workspace, distribution, drafts.proposal(), verdicts,
                           verified.first_rows);
  return kernels::commit_round(recorder, sequences, batch,
                               {verdicts, drafts.tokens, drafts.confidences, drafts.faults},
                               states_, queue_.report().round, histories_.on_device());
}

// The taps do not outlast this graph, so the drafter gets them before any draft is judged. Its next
// draft starts from the anchor, and overwrites the rows that were rejected.
void Steps::record_pass(Recorder& recorder, int rows) const {
  queue_.mark(recorder, Mark::Drafted);
  const int runs = scored_.count();
  kernels::DraftedRound round{queue_.gather(recorder, states_, runs), drafted().tokens};
  if (schedules_drafts_)
    round.ranked = kernels::rank_claims(recorder, round.sequences, runs, drafted().confidences);
  const kernels::PackedPass pass =
      kernels::pack_pass(recorder, staged_, round, states_, rows, scored_);
  const Taps taps = scratch_taps(recorder, rows);
  kernels::gather_scored_rows(recorder, pass, target_.forward(recorder, {pass.rows, taps}),
                              scored_hidden_);
  if (drafter_ == nullptr) return;
  const TapRows all = as_tap_rows(pass.spans, pass.rows.plan.runs, pass.rows.tokens, rows);
  drafter_->insert(recorder, taps.values, with_offsets(all, pass.offsets));
}

void Steps::record_tokens(Recorder& recorder, int rows) const {
  if (rows > 0) {
    const int batch = std::min(rows, scored_.count());
    const auto [block, first_rows, row_sequences] = kernels::lay_out_ragged(
        recorder, scored_.sequences, batch, rows, drafted().tokens, scored_.first_rows);
    const kernels::ShardedLogits logits =
        target_.logits(recorder, scored_hidden_.slice_rows(0, rows), row_sequences, 1);
    accept(recorder, scored_.sequences, batch, {block, first_rows, {}, logits});
  }
  queue_.publish(recorder);
}

Taps Steps::scratch_taps(Recorder& recorder, int rows) const {
  if (drafter_ == nullptr || drafter_->spec().taps.empty()) return {};
  const DrafterSpec& spec = drafter_->spec();
  const int width = static_cast<int>(spec.taps.size()) * spec.hidden_size;
  return {spec.taps, Matrix::scratch(recorder, dtype_, rows, width)};
}

}  // namespace draftgraph
