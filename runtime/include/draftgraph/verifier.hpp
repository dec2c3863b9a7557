#pragma once

#include <memory>
#include <optional>

#include "draftgraph/batch.hpp"
#include "draftgraph/export.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph {

struct VerifierOptions {
  int vocabulary = 0;
  int max_drafts = 0;                // of one request; at most 64
  int max_batch = 8;                 // at most 1,024
  VocabularyShard vocabulary_shard;  // the same as the drafter's, if its q is dense
  // Top-p is a share of the whole distribution, as in SGLang, and not of what min-p and top-k have
  // left, as in vLLM.
  bool joint_top_p = false;
};

// At fixed addresses for the verifier's life, by place in the batch. All are the same on every
// rank, and int32 unless they say otherwise.
struct VerifierOutputs {
  Matrix tokens;       // [max_batch, max_drafts + 1]: the kept drafts, the next token, and then -1
  Matrix counts;       // [max_batch, 1]: how many tokens those are; 0 for padding
  Matrix next_tokens;  // [max_batch, 1]: the next round's anchors
  Matrix faults;       // [max_batch, 1]: a DraftFault
  // [max_batch x (max_drafts + 1), 21]. For each of `tokens`, its own log-probability in fp32 and
  // then those of the likeliest tokens, as many as were asked for. They are those of the target's
  // distribution before min-p, top-k and top-p, and for a greedy request at temperature 1.
  Matrix logprobs;
  Matrix logprob_ids;
};

// Rejection sampling. What comes out has the target's distribution after all of a Batch's
// settings, whoever made the drafts. Every rank makes the same calls in the same order.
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
  // proposal it samples one token from one row. The batch needs no anchors. With `logprobs`, from 0
  // to 20, it writes each token's log-probability and those of that many of the likeliest.
  void verify(Recorder& recorder, const Batch& batch, const Matrix& logits,
              const Proposal& proposal, std::optional<int> logprobs = {});

 private:
  struct DRAFTGRAPH_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace draftgraph
