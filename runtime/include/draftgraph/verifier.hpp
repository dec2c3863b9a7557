#pragma once

#include <memory>

#include "draftgraph/batch.hpp"
#include "draftgraph/export.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph {

struct VerifierOptions {
  int vocabulary = 0;
  int max_drafts = 0;                // of one request; at most 64
  int max_batch = 8;                 // at most 1,024
  VocabularyShard vocabulary_shard;  // the same as the drafter's, if its q is dense
};

// At fixed addresses for the verifier's life, by place in the batch. All are int32, and the same on
// every rank.
struct VerifierOutputs {
  Matrix tokens;       // [max_batch, max_drafts + 1]: the kept drafts, the next token, and then -1
  Matrix counts;       // [max_batch, 1]: how many tokens those are; 0 for padding
  Matrix next_tokens;  // [max_batch, 1]: the next round's anchors
  Matrix faults;       // [max_batch, 1]: a DraftFault
};

// Rejection sampling. What comes out has the target's distribution after penalties, temperature,
// top-k and top-p, whoever made the drafts. Every rank makes the same calls in the same order.
class DRAFTGRAPH_API Verifier {
 public:
  // Collective.
  Verifier(std::shared_ptr<Rank> rank, const VerifierOptions& options);
  ~Verifier();
  Verifier(const Verifier&) = delete;
  Verifier& operator=(const Verifier&) = delete;

  Rank& rank() const noexcept;
  const VerifierOutputs& outputs() const noexcept;

  // Collective. Primes verify() at every size, for eager calls and for captures of `stream`.
  void prime(StreamView stream);

  // Only enqueues. `logits` is [requests x (drafts + 1), tokens], in bf16, fp16 or fp32. Like a
  // dense q, it has the whole vocabulary or this rank's shard, and may be padded. With an empty
  // proposal it samples one token from one row. The batch needs no anchors.
  void verify(Recorder& recorder, const Batch& batch, const Matrix& logits,
              const Proposal& proposal);

 private:
  struct DRAFTGRAPH_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace draftgraph
