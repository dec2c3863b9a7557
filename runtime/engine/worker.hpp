#pragma once

#include <span>

#include "engine/graph_sizes.hpp"
#include "engine/residency.hpp"
#include "engine/scheduler.hpp"
#include "engine/steps.hpp"

namespace draftgraph {

// One rank's part of the engine: its shards of both models, its slots and its graphs.
class Worker {
 public:
  // Collective. `drafter` may be null. `options.max_context` already has its spare positions,
  // and `options.memory` has been decided.
  Worker(const std::shared_ptr<Rank>& rank, const Checkpoint& target, const Checkpoint* drafter,
         const EngineOptions& options);

  Rank& rank() const noexcept { return *rank_; }
  const EngineOptions& options() const noexcept { return options_; }
  const DrafterSpec& drafter() const noexcept { return drafted_; }
  // Of loading both models.
  const std::vector<std::string>& warnings() const noexcept { return warnings_; }
  const GraphStats& graph_stats() const noexcept { return graphs_.stats(); }
  const GraphSizes& sizes() const noexcept { return sizes_; }
  // Collective.
  void prime_rounds();
  void prime();
  // Collective over NCCL. Otherwise one thread may capture every rank in turn.
  void capture_rounds();
  void capture();
  const std::string& transport() const noexcept { return target_.workspace().transport(); }

  bool embeds_from_host() const noexcept { return target_.embeds_from_host(); }
  // Collective. Waits for the unread jobs, whose results are kept.
  void become(Wakefulness wanted) const;

  BlockCounts kv_blocks() { return target_.kv().blocks().counts(); }
  bool has_room(const Transcript& transcript, int blocks);

  // All ranks make the calls below at once, and get the same results. The first three are
  // SlotPool's.
  int add(const Transcript& transcript, SlotSize size);
  void resize(std::span<const SlotSize> sizes) { target_.kv().resize(rank_->stream(), sizes); }
  void release(int slot, std::span<const std::int32_t> context = {});
  // Has a slot's next round start from here.
  void place(const Sequence& sequence) { steps_.place(sequence); }
  // Only enqueues. Up to kMostUnreadJobs may be unfinished.
  void start(const Job& job);
  // Waits for the oldest unfinished job.
  JobResult finish();
  // Drops unfinished jobs, and every request but these, which go on from where they say.
  void reset(std::span<const KeptSlot> kept);
  void time_rounds() noexcept { queue_.time_rounds(); }
  std::optional<double> last_round_ms() const noexcept { return queue_.last_round_ms(); }

 private:
  struct Graphed {
    GraphKey key;
    Step step;
  };

  Worker(const std::shared_ptr<Rank>& rank, const WeightLoader& target, const Checkpoint* drafter,
         const EngineOptions& options);

  Graphed drafts(int batch) const;
  // A whole round, or with the confidence scheduler its drafting alone.
  Graphed round(int batch) const;
  Graphed ragged_rest(int rows) const;
  std::vector<Graphed> round_graphs() const;
  Graphed pass(int rows) const;
  Graphed tokens(int rows) const;
  std::vector<Graphed> prompt_graphs() const;
  void start_round(const Job& job);
  void start_with_prompts(const Job& job);
  void enqueue(const Job& job, int rows, bool is_ragged, std::span<const Graphed> graphs);
  void prime(std::span<const Graphed> graphs);
  void capture(const Graphed& graph);
  void run(const Graphed& graph);
  Prefix prefix_of(std::span<const std::int32_t> tokens) const;
  // A context's last token always runs, since a prompt's logits are needed.
  Prefix reusable(const Transcript& transcript) const;

  std::shared_ptr<Rank> rank_;
  EngineOptions options_;
  DrafterSpec drafted_;
  GraphSizes sizes_;
  std::string identity_;  // of the two models
  SwapSpace kv_space_;
  std::unique_ptr<Drafter> drafter_;  // first, since the target's blocks make room for its pages
  Decoder target_;
  Residency residency_;
  JobQueue queue_;
  Steps steps_;
  GraphCache graphs_;  // not the rank's cache, which other engines and the caller may share
  std::vector<std::string> warnings_;
};

}  // namespace draftgraph
