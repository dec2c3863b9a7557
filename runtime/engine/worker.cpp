#include "engine/worker.hpp"

#include <algorithm>
#include <ranges>

#include "draftgraph/internal/fail.hpp"
#include "engine/phase_range.hpp"
#include "engine/rank_agreement.hpp"
#include "engine/target.hpp"

namespace draftgraph {
namespace {

std::unique_ptr<Drafter> load_drafter(const std::shared_ptr<Rank>& rank, const Checkpoint& target,
                                      const Checkpoint* drafter, const EngineOptions& options,
                                      const GraphSizes& sizes) {
  if (drafter == nullptr) return nullptr;
  return std::make_unique<Drafter>(
      rank, *drafter,
      DrafterOptions{
          .dtype = options.dtype,
          .slots = options.max_batch,
          .max_insert_rows = sizes.max_rows(),
          // Accepting reads one row of q for each request, so the rest need not be worked out.
          .distribution = options.distribution == DraftDistribution::Dense
                              ? DraftDistribution::Logits
                              : options.distribution,
          .page_tokens = kBlockTokens,
          .embedding_offload = options.memory.offload.embedding_offload,
          .pin_host_memory = options.memory.pin_host_memory,
          .draft_tokens = options.draft_tokens,
          .target = &target,
          .taps = options.taps,
          .max_batch = sizes.batches().sizes().back()});
}

KvCapacity kv_capacity(const EngineOptions& options, const Drafter* drafter) {
  KvCapacity capacity{options.max_batch, options.max_context, options.kv_tokens};
  if (drafter != nullptr) capacity.guest_elements = drafter->page_elements();
  if (options.memory.offload.kv_offload) {
    capacity.host_tokens =
        options.host_kv_tokens > 0 ? options.host_kv_tokens : KvCache::pool_tokens(capacity);
  }
  return capacity;
}

}  // namespace

Worker::Worker(const std::shared_ptr<Rank>& rank, const Checkpoint& target,
               const Checkpoint* drafter, const EngineOptions& options)
    : Worker(rank, WeightLoader(*rank, target, options.dtype, options.memory.pin_host_memory),
             drafter, options) {}

Worker::Worker(const std::shared_ptr<Rank>& rank, const WeightLoader& target,
               const Checkpoint* drafter, const EngineOptions& options)
    : rank_(rank),
      options_(options),
      drafted_(describe_pair(target.checkpoint(), drafter, options)),
      sizes_(options, drafted_.drafts),
      identity_(
          concat(target.checkpoint().name(), '\n', drafter != nullptr ? drafter->name() : "")),
      kv_space_(*rank, options.memory.pin_host_memory),
      drafter_(load_drafter(rank, target.checkpoint(), drafter, options, sizes_)),
      target_(target, read_target_config(target.checkpoint()), kv_capacity(options, drafter_.get()),
              sizes_.max_rows(), {},
              {options.memory.offload.layerwise_offload, options.memory.fuse_layers,
               options.memory.offload.embedding_offload, kv_space_}),
      queue_(*rank, sizes_.batches().sizes().back(),
             drafter_ ? drafter_->outputs() : DraftOutputs{}),
      steps_(*rank, target_, drafter_.get(), queue_, options, sizes_),
      graphs_(*rank) {
  // read_target_config() leaves these out.
  for (const char* factor : {".left", ".right"}) target.audit().excuse(concat(kHeadKey, factor));
  warnings_ = target.audit().finish();
  if (drafter_) std::ranges::copy(drafter_->warnings(), std::back_inserter(warnings_));
  residency_.add(target_.space(), options.memory.offload.target_offload);
  if (drafter_) {
    drafter_->attach_pages(target_.kv().guest_pages(), target_.kv().block_table());
    residency_.add(*drafter_, options.memory.offload.drafter_offload);
  }
  if (options.schedule_drafts && (!drafter_ || drafter_->outputs().confidences.empty())) {
    fail(ErrorCode::InvalidInput, "scheduling drafts needs a drafter with a confidence head, and ",
         drafter != nullptr ? drafter->name() + " has none" : "there is no drafter");
  }
  // Last, so that a rollback never has to find host memory for it again.
  residency_.add(kv_space_, false);
}

auto Worker::drafts(int batch) const -> Graphed {
  return {{"draft", {sizes_.all_rows(batch)}},
          [=, this](Recorder& recorder) { steps_.record_drafts(recorder, batch); }};
}

auto Worker::round(int batch) const -> Graphed {
  if (options_.schedule_drafts) return drafts(batch);
  return {{"round", {sizes_.all_rows(batch)}},
          [=, this](Recorder& recorder) { steps_.record_round(recorder, batch); }};
}

// Every request has at least its anchor's row.
auto Worker::ragged_rest(int rows) const -> Graphed {
  const int batch = std::min(rows, sizes_.batches().sizes().back());
  return {{"verify", {rows}},
          [=, this](Recorder& recorder) { steps_.record_ragged_rest(recorder, batch, rows); }};
}

auto Worker::round_graphs() const -> std::vector<Graphed> {
  std::vector<Graphed> graphs;
  for (const int batch : sizes_.batches().sizes()) graphs.push_back(round(batch));
  if (!options_.schedule_drafts) return graphs;
  for (const int rows : sizes_.ragged_rows().sizes()) graphs.push_back(ragged_rest(rows));
  return graphs;
}

auto Worker::pass(int rows) const -> Graphed {
  return {{"prefill", {rows}},
          [=, this](Recorder& recorder) { steps_.record_pass(recorder, rows); }};
}

auto Worker::tokens(int rows) const -> Graphed {
  return {{"tokens", {rows}},
          [=, this](Recorder& recorder) { steps_.record_tokens(recorder, rows); }};
}

auto Worker::prompt_graphs() const -> std::vector<Graphed> {
  std::vector<Graphed> graphs{tokens(0)};
  // The confidence scheduler's rounds have these already.
  if (drafter_ && options_.max_batch > 1 && !options_.schedule_drafts) {
    for (const int batch : sizes_.batches().sizes()) graphs.push_back(drafts(batch));
  }
  for (const int rows : sizes_.scored_rows().sizes()) graphs.push_back(tokens(rows));
  for (const int rows : sizes_.passes().sizes()) graphs.push_back(pass(rows));
  return graphs;
}

// Largest first, so that the scratch pool seldom has to grow.
void Worker::prime(std::span<const Graphed> graphs) {
  for (const Graphed& graph : std::views::reverse(graphs)) rank_->prime(graph.step);
}

void Worker::prime() {
  prime_rounds();
  prime(prompt_graphs());
}

void Worker::prime_rounds() { prime(round_graphs()); }

void Worker::run(const Graphed& graph) {
  options_.use_graphs ? graphs_.replay(graph.key) : rank_->run(graph.key, graph.step);
}

void Worker::capture(const Graphed& graph) {
  if (rank_->communicator() != nullptr) {
    graphs_.capture_together(graph.key, graph.step);
  } else {
    graphs_.capture(graph.key, rank_->stream(), graph.step);
  }
}

void Worker::capture_rounds() {
  for (const Graphed& graph : round_graphs()) capture(graph);
  rank_->synchronize();
}

void Worker::capture() {
  for (const Graphed& graph : prompt_graphs()) capture(graph);
  capture_rounds();
}

void Worker::become(Wakefulness wanted) const {
  rank_->synchronize();
  rank_->agree("to move an engine's memory");
  residency_.become(wanted);
}

Prefix Worker::prefix_of(std::span<const std::int32_t> tokens) const {
  return options_.reuse_prefixes ? Prefix{identity_, tokens} : Prefix{};
}

Prefix Worker::reusable(const Transcript& transcript) const {
  return prefix_of(std::span(transcript.context()).first(transcript.context().size() - 1));
}

bool Worker::has_room(const Transcript& transcript, int blocks) {
  return target_.kv().blocks().has_room(reusable(transcript), blocks);
}

int Worker::add(const Transcript& transcript, SlotSize size) {
  agree_on_request(*rank_, transcript.request());
  const int positions = std::min(size.blocks * kBlockTokens, options_.max_context);
  const int cached = target_.kv().add(rank_->stream(), size.slot, positions, reusable(transcript));
  if (drafter_) drafter_->add(rank_->stream(), size.slot, positions, cached);
  steps_.place(transcript, size.slot);
  return cached;
}

void Worker::release(int slot, std::span<const std::int32_t> context) {
  target_.kv().publish(slot, prefix_of(context));
  target_.kv().release(rank_->stream(), slot);
  if (drafter_) drafter_->release(rank_->stream(), slot);
}

void Worker::start(const Job& job) {
  const PhaseRange range(job.chunks.empty() ? "round" : "prefill");
  if (!job.chunks.empty() || !queue_.has_entries(job)) agree_on_job(*rank_, job);
  job.chunks.empty() ? start_round(job) : start_with_prompts(job);
}

void Worker::start_round(const Job& job) {
  const int batch = sizes_.batches().fit(static_cast<int>(job.entries.size()));
  const int rows = job.rows > 0 ? job.rows : sizes_.all_rows(batch);
  std::vector<Graphed> graphs{round(batch)};
  if (options_.schedule_drafts) graphs.push_back(ragged_rest(rows));
  enqueue(job, rows, options_.schedule_drafts, graphs);
}

void Worker::start_with_prompts(const Job& job) {
  const int rows = sizes_.passes().fit(job.rows + job.prompt_rows());
  const int scored = job.rows + job.draws();
  std::vector<Graphed> graphs;
  if (drafter_ && !job.entries.empty())
    graphs.push_back(drafts(sizes_.batches().fit(static_cast<int>(job.entries.size()))));
  graphs.push_back(pass(rows));
  graphs.push_back(tokens(scored > 0 ? sizes_.scored_rows().fit(scored) : 0));
  steps_.stage(job);
  enqueue(job, rows, true, graphs);
  // Whoever shares these pages runs later in the stream. If this job fails, a reset forgets them.
  for (const Chunk& chunk : job.chunks)
    target_.kv().publish(chunk.span.slot, prefix_of(chunk.context));
}

void Worker::enqueue(const Job& job, int rows, bool is_ragged, std::span<const Graphed> graphs) {
  queue_.begin(job, rows, is_ragged);
  for (const Graphed& graph : graphs) run(graph);
  queue_.end(static_cast<int>(graphs.size()));
}

JobResult Worker::finish() {
  const PhaseRange range("wait");
  JobResult result = queue_.take();
  agree_on_outcomes(*rank_, result.outcomes, options_.check_ranks);
  return result;
}

// A round writes K and V only past its sequences' positions, so what a failed one left is
// rewritten.
void Worker::reset(std::span<const KeptSlot> kept) {
  rank_->reset();
  agree_on_kept_slots(*rank_, kept);
  queue_.clear();
  const auto slot_of = [](const KeptSlot& one) { return one.sequence.slot; };
  for (int slot = 0; slot < options_.max_batch; ++slot) {
    if (std::ranges::count(kept, slot, slot_of) == 0) release(slot);
  }
  // Some ranks may have evicted, or grown a slot, for a job that others never came to.
  target_.kv().blocks().forget_prefixes();
  for (const auto& [sequence, blocks, transcript] : kept) {
    resize(std::array{SlotSize{sequence.slot, blocks}});
    target_.kv().restate(rank_->stream(), sequence.slot);
    steps_.place(*transcript, sequence.slot);
  }
  rank_->barrier();
}

}  // namespace draftgraph
