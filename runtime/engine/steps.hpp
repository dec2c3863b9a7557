#pragma once

#include "engine/graph_sizes.hpp"
#include "engine/job_queue.hpp"
#include "engine/slot_histories.hpp"
#include "model/decoder.hpp"
#include "rows/packed_pass.hpp"

namespace draftgraph {

// The launches of an engine's jobs on one rank. They reach the drafter only through Drafter's
// public calls, as any server would.
class Steps {
 public:
  // Collective. `drafter` may be null.
  Steps(Rank& rank, const Decoder& target, Drafter* drafter, const JobQueue& queue,
        const EngineOptions& options, const GraphSizes& sizes);

  // These three enqueue what later jobs read, and cannot be captured.
  void place(const Sequence& sequence) const;
  void place(const Transcript& transcript, int slot) const;
  void stage(const Job& job) const;

  // Verifies every draft.
  void record_round(Recorder& recorder, int batch) const;
  // A round in two graphs. The second shares `rows` rows among up to `batch` requests, and needs
  // nothing of the first but the drafter's outputs.
  void record_drafts(Recorder& recorder, int batch) const;
  void record_ragged_rest(Recorder& recorder, int batch, int rows) const;

  // A job with prompts is two graphs, after record_drafts() if it has a round too. The first runs
  // `rows` rows, and keeps those that need logits. The second accepts drafts and draws tokens from
  // up to `rows` of those, which may be none.
  void record_pass(Recorder& recorder, int rows) const;
  void record_tokens(Recorder& recorder, int rows) const;

 private:
  // The target's pass over anchors and drafts.
  struct Verification {
    kernels::TokenRows rows;
    Buffer first_rows;  // empty unless it is ragged
    Taps taps;
    kernels::ShardedLogits logits;
  };

  void draft(Recorder& recorder, const Buffer& sequences, int batch) const;
  DraftOutputs drafted() const {
    return drafter_ != nullptr ? drafter_->outputs() : DraftOutputs{};
  }
  Verification verify_all(Recorder& recorder, const Buffer& sequences, int batch) const;
  Verification verify_ragged(Recorder& recorder, const Buffer& sequences, int batch,
                             int rows) const;
  // Accepts, inserts and reports.
  void close_round(Recorder& recorder, const Buffer& sequences, int batch,
                   const Verification& verified) const;
  // Returns the spans that this commits.
  Buffer accept(Recorder& recorder, const Buffer& sequences, int batch,
                const Verification& verified) const;
  Taps scratch_taps(Recorder& recorder, int rows) const;

  Rank& rank_;
  const Decoder& target_;
  Drafter* drafter_;
  const JobQueue& queue_;
  DType dtype_;
  bool schedules_drafts_;
  Buffer states_;  // a Sequence for each slot
  SlotHistories histories_;
  kernels::StagedPass staged_;
  kernels::ScoredRuns scored_;
  kernels::Activations scored_hidden_;
};

}  // namespace draftgraph
