#include "engine/worker.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "engine/target.hpp"

namespace draftgraph {
namespace {

// Prompts run in chunks of a few sizes, since every cuBLASLt shape must be primed.
Buckets chunk_sizes(int max_context) {
  constexpr int kLargestChunk = 512;
  std::vector<int> sizes{8};
  while (sizes.back() < std::min(max_context, kLargestChunk)) sizes.push_back(sizes.back() * 2);
  return Buckets(sizes);
}

int max_rows(const Buckets& chunks, const Buckets& batches, int drafts) {
  return std::max(chunks.sizes().back(), batches.sizes().back() * (drafts + 1));
}

template <typename T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <typename T>
std::vector<T> pinned_row(const Matrix& matrix, int row) {
  const T* first = matrix.slice_rows(row, 1).buffer.data<T>();
  return {first, first + (matrix.empty() ? 0 : matrix.columns)};
}

}  // namespace

Worker::Worker(const std::shared_ptr<Rank>& rank, const Checkpoint& target,
               const Checkpoint* drafter, const EngineOptions& options)
    : rank_(rank),
      options_(options),
      drafts_(drafter != nullptr ? Drafter::describe(*drafter).drafts : 0),
      batches_(Buckets::up_to(options.max_batch)),
      chunks_(chunk_sizes(options.max_context)),
      target_(WeightLoader(*rank, target, options.dtype), read_target_config(target),
              {options.max_batch, options.max_context, options.kv_tokens},
              max_rows(chunks_, batches_, drafts_)),
      states_(rank->allocate(options.max_batch * sizeof(Sequence))),
      chunk_tokens_(rank->allocate(chunks_.sizes().back() * sizeof(std::int32_t))),
      chunk_span_(rank->allocate(sizeof(Span))),
      planned_slots_(rank->allocate(options.max_batch * sizeof(std::int32_t), MemoryKind::Pinned)),
      report_{rank->allocate(options.max_batch * sizeof(kernels::Verdict), MemoryKind::Pinned)},
      rounds_(*rank) {
  if (drafter != nullptr) {
    drafter_ = std::make_unique<Drafter>(
        rank, *drafter,
        DrafterOptions{options.dtype, options.max_batch, options.max_context, options.kv_tokens,
                       max_rows(chunks_, batches_, drafts_), options.distribution});
    const auto pinned_like = [&](const Matrix& matrix) {
      return Matrix::allocate(*rank, matrix.dtype, matrix.rows, matrix.columns, MemoryKind::Pinned);
    };
    report_.drafts = pinned_like(drafter_->outputs().tokens);
    report_.confidences = pinned_like(drafter_->outputs().confidences);
    report_.invalid_drafts = pinned_like(drafter_->outputs().invalid);
  }
  // Largest first, so that the scratch pool seldom has to grow.
  for (const int batch : std::views::reverse(batches_.sizes())) {
    rank->prime([&](Recorder& recorder) { record_round(recorder, batch); });
  }
  for (const int rows : std::views::reverse(chunks_.sizes())) {
    rank->prime([&](Recorder& recorder) { record_prefill(recorder, rows, 0); });
  }
}

// The drafter's insert closes a round rather than opening the next, so the taps are only scratch,
// and the draft K and V are complete whenever the host looks.
void Worker::record_round(Recorder& recorder, int batch) {
  const Buffer sequences = kernels::gather_sequences(recorder, states_, planned_slots_, batch);
  DraftOutputs drafted;
  if (drafter_) {
    drafter_->draft(recorder, sequences, batch);
    drafted = drafter_->outputs();
  }
  const int rows_each = drafts_ + 1;
  const kernels::TokenRows rows =
      kernels::lay_out_block(recorder, sequences, batch, rows_each, drafted.tokens, 0);
  const Taps taps = scratch_taps(recorder, rows.layout.rows());
  const kernels::Activations hidden =
      target_.forward(recorder, rows, kernels::Visibility::Causal, taps);
  const Buffer committed =
      record_verdicts(recorder, target_.logits(recorder, hidden, sequences, rows_each),
                      {drafted.tokens, drafted.probabilities, drafted.top_ids},
                      {.drafts = drafted.tokens,
                       .confidences = drafted.confidences,
                       .invalid_drafts = drafted.invalid});
  if (drafter_) drafter_->insert(recorder, taps.values, {committed, batch, rows_each});
}

void Worker::record_prefill(Recorder& recorder, int rows, std::optional<int> last_row) {
  const kernels::TokenRows chunk{chunk_tokens_, {chunk_span_, 1, rows}};
  const Taps taps = scratch_taps(recorder, rows);
  const kernels::Activations hidden =
      target_.forward(recorder, chunk, kernels::Visibility::Causal, taps);
  if (drafter_) drafter_->insert(recorder, taps.values, chunk.layout);
  if (!last_row) return;
  const Buffer sequence = kernels::gather_sequences(recorder, states_, planned_slots_, 1);
  record_verdicts(recorder, target_.logits(recorder, hidden.slice_rows(*last_row, 1), sequence, 1),
                  {}, {});
}

Buffer Worker::record_verdicts(Recorder& recorder, const kernels::ShardedLogits& logits,
                               const kernels::Proposal& proposal, kernels::RoundRecord round) {
  const kernels::Workspace& workspace = target_.workspace();
  round.verdicts = recorder.scratch(logits.batch() * sizeof(kernels::Verdict));
  const kernels::TargetDistribution distribution =
      kernels::find_distribution(recorder, workspace, logits);
  kernels::judge_drafts(recorder, workspace, distribution, proposal, round.verdicts);
  kernels::draw_next_token(recorder, workspace, distribution, proposal, round.verdicts);
  return kernels::commit_round(recorder, logits.sequences, logits.batch(), round, states_, report_);
}

Taps Worker::scratch_taps(Recorder& recorder, int rows) const {
  if (!drafter_) return {};
  const DrafterSpec& spec = drafter_->spec();
  const int width = static_cast<int>(spec.taps.size()) * spec.hidden_size;
  return {spec.taps, Matrix::scratch(recorder, options_.dtype, rows, width)};
}

void Worker::capture_rounds() {
  for (const int batch : batches_.sizes()) {
    rounds_.capture(round_key(batch), rank_->stream(),
                    [&](Recorder& recorder) { record_round(recorder, batch); });
  }
  rank_->synchronize();
}

bool Worker::has_room(int positions) {
  return target_.kv().has_room(positions) && (!drafter_ || drafter_->has_room(positions));
}

void Worker::release(int slot) {
  target_.kv().release(slot);
  if (drafter_) drafter_->release(slot);
}

Outcome Worker::prefill(int slot, const Request& request, int positions) {
  target_.kv().add(slot, positions);
  if (drafter_) drafter_->add(slot, positions);
  // The prompt's last token is the anchor of a round with no drafts.
  const int length = static_cast<int>(request.prompt.size());
  rank_->upload(states_.slice(slot * sizeof(Sequence), sizeof(Sequence)),
                bytes_of(Sequence{slot, length - 1, request.prompt.back(), 0, request.sampling}));
  *planned_slots_.data<std::int32_t>() = slot;

  for (int start = 0; start < length; start += chunks_.sizes().back()) {
    const int count = std::min(length - start, chunks_.sizes().back());
    rank_->upload(chunk_tokens_, std::as_bytes(std::span(request.prompt).subspan(start, count)));
    rank_->upload(chunk_span_, bytes_of(Span{slot, start, count}));
    rank_->barrier();  // no rank is still copying once another waits on the device
    Recorder recorder(*rank_);
    record_prefill(recorder, chunks_.fit(count),
                   start + count == length ? std::optional(count - 1) : std::nullopt);
    wait_for_device();
  }
  return read_outcome(0, false);
}

std::vector<Outcome> Worker::run_round(std::span<const std::int32_t> slots) {
  const int count = static_cast<int>(slots.size());
  const int batch = batches_.fit(count);
  const std::span planned(planned_slots_.data<std::int32_t>(), batch);
  std::ranges::fill(planned, kPaddingSlot);
  std::ranges::copy(slots, planned.begin());
  if (options_.use_graphs) {
    rounds_.replay(round_key(batch));
  } else {
    Recorder recorder(*rank_);
    record_round(recorder, batch);
  }
  wait_for_device();
  std::vector<Outcome> outcomes;
  outcomes.reserve(count);
  for (int place = 0; place < count; ++place) outcomes.push_back(read_outcome(place, true));
  return outcomes;
}

void Worker::wait_for_device() {
  rank_->synchronize();
  if (drafter_) drafter_->check_status();
  target_.workspace().exchange().check();
}

Outcome Worker::read_outcome(int place, bool with_round) const {
  const kernels::Verdict verdict = report_.verdicts.data<kernels::Verdict>()[place];
  Outcome outcome{.token = verdict.token};
  if (with_round) {
    outcome.round = {pinned_row<std::int32_t>(report_.drafts, place),
                     pinned_row<float>(report_.confidences, place), verdict.accepted};
    const auto is_nan = [](float value) { return std::isnan(value); };
    if (drafter_ &&
        (pinned_row<DraftFault>(report_.invalid_drafts, place).front() != DraftFault::None ||
         std::ranges::any_of(outcome.round->confidences, is_nan))) {
      outcome.failure = Finish::InvalidDraft;
    }
  }
  if (verdict.invalid != 0) outcome.failure = Finish::InvalidTarget;
  return outcome;
}

}  // namespace draftgraph
