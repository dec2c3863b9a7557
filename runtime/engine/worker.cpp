#include "engine/worker.hpp"

#include <algorithm>
#include <ranges>

#include "engine/target.hpp"

namespace draftgraph {
namespace {

// Spaced so that on an H100 each one's round takes about a tenth longer than the last. They fill
// the kernels' groups of rows.
Buckets batch_sizes(int max_batch) {
  std::vector<int> sizes{1, 2, 4, 6, 8, 10, 12, 16, 18, 24, 32, 36, 42, 48, 54, 64};
  std::erase_if(sizes, [&](int size) { return size > max_batch; });
  sizes.push_back(max_batch);
  return Buckets(sizes);
}

// Prompts run in chunks of a few sizes, since every cuBLASLt shape must be primed. Large chunks are
// bound by arithmetic, so their padding costs time, and their sizes lie closer than doubling.
Buckets chunk_sizes(int max_context) {
  constexpr int kLargestChunk = 2048;
  constexpr int kWidestStep = 256;
  std::vector<int> sizes{8};
  while (sizes.back() < std::min(max_context, kLargestChunk)) {
    sizes.push_back(sizes.back() + std::min(sizes.back(), kWidestStep));
  }
  return Buckets(sizes);
}

int max_rows(const Buckets& chunks, const Buckets& batches, int drafts) {
  return std::max(chunks.sizes().back(), batches.sizes().back() * (drafts + 1));
}

template <typename T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

std::unique_ptr<Drafter> load_drafter(const std::shared_ptr<Rank>& rank, const Checkpoint* drafter,
                                      const EngineOptions& options, int max_insert_rows) {
  if (drafter == nullptr) return nullptr;
  return std::make_unique<Drafter>(
      rank, *drafter,
      DrafterOptions{options.dtype, options.max_batch, options.max_context, options.kv_tokens,
                     max_insert_rows, options.distribution});
}

}  // namespace

Worker::Worker(const std::shared_ptr<Rank>& rank, const Checkpoint& target,
               const Checkpoint* drafter, const EngineOptions& options)
    : rank_(rank),
      options_(options),
      drafts_(drafter != nullptr ? Drafter::describe(*drafter).drafts : 0),
      batches_(batch_sizes(options.max_batch)),
      chunks_(chunk_sizes(options.max_context)),
      target_(WeightLoader(*rank, target, options.dtype), read_target_config(target),
              {options.max_batch, options.max_context, options.kv_tokens},
              max_rows(chunks_, batches_, drafts_)),
      drafter_(load_drafter(rank, drafter, options, max_rows(chunks_, batches_, drafts_))),
      states_(rank->allocate(options.max_batch * sizeof(Sequence))),
      chunk_tokens_(rank->allocate(chunks_.sizes().back() * sizeof(std::int32_t))),
      chunk_span_(rank->allocate(sizeof(Span))),
      queue_(*rank, options.max_batch, drafter_ ? drafter_->outputs() : DraftOutputs{},
             options.time_rounds),
      rounds_(*rank) {}

// Largest first, so that the scratch pool seldom has to grow.
void Worker::prime() {
  for (const int batch : std::views::reverse(batches_.sizes())) prime_round(batch);
  for (const int rows : std::views::reverse(chunks_.sizes())) {
    rank_->prime([&](Recorder& recorder) { record_prefill(recorder, rows, 0); });
  }
}

void Worker::prime_round(int batch) {
  rank_->prime([&](Recorder& recorder) { record_round(recorder, batch); });
}

// The drafter's insert closes a round rather than opening the next, so the taps are only scratch,
// and the draft K and V are complete whenever the host looks.
void Worker::record_round(Recorder& recorder, int batch) {
  const Buffer sequences = kernels::gather_sequences(recorder, states_, queue_.plan(), batch);
  DraftOutputs drafted;
  if (drafter_) {
    drafter_->draft(recorder, sequences, batch);
    drafted = drafter_->outputs();
  }
  const int rows_each = drafts_ + 1;
  const kernels::TokenRows rows =
      kernels::lay_out_block(recorder, sequences, batch, rows_each, drafted.tokens, 0);
  const Taps taps = scratch_taps(recorder, rows.layout.rows());
  const kernels::ShardedLogits logits =
      target_.score(recorder, rows, kernels::Visibility::Causal, sequences, taps).logits;
  const Buffer committed =
      record_verdicts(recorder, logits, {drafted.tokens, drafted.probabilities, drafted.top_ids},
                      {.drafts = drafted.tokens,
                       .confidences = drafted.confidences,
                       .invalid_drafts = drafted.invalid});
  if (drafter_) drafter_->insert(recorder, taps.values, {committed, batch, rows_each});
  queue_.publish(recorder);
}

void Worker::record_prefill(Recorder& recorder, int rows, std::optional<int> last_row) {
  const kernels::TokenRows chunk{chunk_tokens_, {chunk_span_, 1, rows}};
  const Taps taps = scratch_taps(recorder, rows);
  const kernels::Activations hidden =
      target_.forward(recorder, chunk, kernels::Visibility::Causal, taps);
  if (drafter_) drafter_->insert(recorder, taps.values, chunk.layout);
  if (!last_row) return;
  const Buffer sequence = kernels::gather_sequences(recorder, states_, queue_.plan(), 1);
  record_verdicts(recorder, target_.logits(recorder, hidden.slice_rows(*last_row, 1), sequence, 1),
                  {}, {});
  queue_.publish(recorder);
}

Buffer Worker::record_verdicts(Recorder& recorder, const kernels::ShardedLogits& logits,
                               const kernels::Proposal& proposal, kernels::RoundRecord round) {
  const kernels::Workspace& workspace = target_.workspace();
  round.verdicts = recorder.scratch(logits.batch() * sizeof(kernels::Verdict));
  const kernels::TargetDistribution distribution =
      kernels::find_distribution(recorder, workspace, logits);
  kernels::judge_drafts(recorder, workspace, distribution, proposal, round.verdicts);
  kernels::draw_next_token(recorder, workspace, distribution, proposal, round.verdicts);
  return kernels::commit_round(recorder, logits.sequences, logits.batch(), round, states_,
                               queue_.report());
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
  queue_.begin(std::span(&slot, 1));

  for (int start = 0; start < length; start += chunks_.sizes().back()) {
    const int count = std::min(length - start, chunks_.sizes().back());
    rank_->upload(chunk_tokens_, std::as_bytes(std::span(request.prompt).subspan(start, count)));
    rank_->upload(chunk_span_, bytes_of(Span{slot, start, count}));
    rank_->barrier();  // no rank is still copying once another waits on the device
    Recorder recorder(*rank_);
    record_prefill(recorder, chunks_.fit(count),
                   start + count == length ? std::optional(count - 1) : std::nullopt);
    rank_->synchronize();
    check_status();
  }
  queue_.end();
  return queue_.take_prefill();
}

void Worker::start_round(std::span<const std::int32_t> slots) {
  const int batch = batches_.fit(static_cast<int>(slots.size()));
  queue_.begin(slots);
  if (options_.use_graphs) {
    rounds_.replay(round_key(batch));
  } else {
    Recorder recorder(*rank_);
    record_round(recorder, batch);
  }
  queue_.end();
}

std::vector<Outcome> Worker::finish_round() {
  std::vector<Outcome> outcomes = queue_.take_round();
  check_status();
  return outcomes;
}

void Worker::check_status() const {
  if (drafter_) drafter_->check_status();
  target_.workspace().exchange().check();
}

}  // namespace draftgraph
