#pragma once

#include "engine/job_queue.hpp"
#include "engine/slot_histories.hpp"
#include "model/decoder.hpp"

namespace draftgraph {

// The launches of an engine's jobs on one rank. They reach the drafter only through Drafter's
// public calls, as any server would.
class Steps {
 public:
  // Collective. `drafter` may be null.
  Steps(Rank& rank, const Decoder& target, Drafter* drafter, const JobQueue& queue,
        const EngineOptions& options, int largest_chunk);

  // These three enqueue what later jobs read, and cannot be captured.
  void place(const Sequence& sequence) const;
  void place(const Transcript& transcript, int slot) const;
  void stage(const Chunk& chunk) const;

  // It is ragged if `rows` are too few for all of the batch's drafts.
  void record_round(Recorder& recorder, int batch, int rows) const;
  // Runs `rows` rows of the staged chunk. If that has an entry, draws a token after its last.
  void record_chunk(Recorder& recorder, int rows) const;

 private:
  // The target's pass over anchors and drafts.
  struct Verification {
    kernels::TokenRows rows;
    Buffer first_rows;  // empty unless it is ragged
    Taps taps;
    kernels::ShardedLogits logits;
  };

  Verification verify(Recorder& recorder, const Buffer& sequences, int batch, int rows,
                      const DraftOutputs& drafted) const;
  // Returns the spans that this commits.
  Buffer accept(Recorder& recorder, const Buffer& sequences, int batch,
                const Verification& verified, const DraftOutputs& drafted) const;
  Taps scratch_taps(Recorder& recorder, int rows) const;

  Rank& rank_;
  const Decoder& target_;
  Drafter* drafter_;
  const JobQueue& queue_;
  DType dtype_;
  Buffer states_;  // a Sequence for each slot
  SlotHistories histories_;
  Buffer chunk_tokens_;
  Buffer chunk_span_;
};

}  // namespace draftgraph
