// A decoder's two ends: its embedding and its LM head, for one rank's tokens.
#pragma once

#include "model/layers/linear.hpp"
#include "model/layers/vocabulary.hpp"

namespace draftgraph {

inline constexpr const char* kHeadName = "lm_head.weight";

class TokenTables {
 public:
  // `sources` has its tokens and its vocabulary set.
  TokenTables(const WeightLoader& loader, const DecoderConfig& config, const TableSources& sources,
              bool embeds_from_host);

  // Its rows are the rank's first tokens. A drafter with a smaller vocabulary lacks the last.
  const Matrix& embedding() const noexcept { return embedding_; }
  // `logits` has a column for each of the rank's tokens. Those that the head lacks get -infinity.
  void score(kernels::Pipeline& pipeline, const kernels::Activations& hidden,
             const Matrix& logits) const;
  // As kernels::project_winners(). If this head cannot, it does nothing and returns nothing.
  Matrix find_winners(kernels::Pipeline& pipeline, const kernels::Activations& hidden) const;

 private:
  Matrix embedding_;
  Matrix head_;
  Linear estimate_;  // what scores every token: the head itself, or its factors
  int shortlist_ = 0;
  Buffer columns_;  // the head's row for each token, or -1; empty if they are the same
};

// For each of `tokens`, its id in a reduced vocabulary, or -1. Empty if it is not reduced.
std::vector<int> read_draft_ids(const Checkpoint& checkpoint, const DecoderConfig& config,
                                Range tokens);

}  // namespace draftgraph
