#pragma once

#include <span>

#include "engine/scheduler.hpp"
#include "model/decoder.hpp"

namespace draftgraph {

// One rank's part of the engine: its shards of both models, and the round as it runs on its device.
// It reaches the drafter only through Drafter's public calls, as any server would.
class Worker {
 public:
  // Collective. `drafter` may be null. `options.max_context` already has room for the drafts.
  Worker(const std::shared_ptr<Rank>& rank, const Checkpoint& target, const Checkpoint* drafter,
         const EngineOptions& options);

  void capture_rounds();

  bool has_room(int positions);
  void release(int slot);
  // All ranks make these two calls at once, and get the same outcomes.
  Outcome prefill(int slot, const Request& request, int positions);
  std::vector<Outcome> run_round(std::span<const std::int32_t> slots);

 private:
  void record_round(Recorder& recorder, int batch);
  // Runs `rows` rows of the staged chunk. After a prompt's last, samples from its `last_row`.
  void record_prefill(Recorder& recorder, int rows, std::optional<int> last_row);
  // Verifies the drafts in `round`, if any, and returns the spans that this commits.
  Buffer record_verdicts(Recorder& recorder, const kernels::ShardedLogits& logits,
                         const kernels::Proposal& proposal, kernels::RoundRecord round);
  Taps scratch_taps(Recorder& recorder, int rows) const;
  GraphKey round_key(int batch) const { return {"round", {batch, drafts_ + 1}}; }
  void wait_for_device();
  Outcome read_outcome(int place, bool with_round) const;

  std::shared_ptr<Rank> rank_;
  EngineOptions options_;
  int drafts_;
  Buckets batches_;
  Buckets chunks_;
  Decoder target_;
  std::unique_ptr<Drafter> drafter_;
  Buffer states_;  // a Sequence for each slot
  Buffer chunk_tokens_;
  Buffer chunk_span_;
  // Pinned, and read or written by the round's own kernels, so that a round needs no copies.
  Buffer planned_slots_;
  kernels::RoundRecord report_;
  GraphCache rounds_;  // not the rank's cache, which other engines and the caller may share
};

}  // namespace draftgraph
