#pragma once

#include "draftgraph/engine.hpp"

namespace draftgraph {

inline constexpr int kLargestChunk = 2048;

// The most requests in one job. If more are running, they take turns.
int largest_round(const EngineOptions& options, int drafts);

// The most rows of prompts in a pass that has a round of `round_rows`.
int room_for_prompts(int prefill_tokens, int round_rows);

// The sizes at which an engine has graphs. Work between two of them is padded. Each graph goes by
// its total of rows alone, so the kinds of work add up, and do not multiply.
class GraphSizes {
 public:
  GraphSizes(const EngineOptions& options, int drafts);

  const Buckets& batches() const noexcept { return batches_; }
  // A job with prompts has a graph for its pass, and another for the rows that need logits.
  const Buckets& passes() const noexcept { return passes_; }
  const Buckets& scored_rows() const noexcept { return scored_rows_; }
  // With the confidence scheduler, verification has graphs of its own, each for any batch.
  const Buckets& ragged_rows() const noexcept { return ragged_rows_; }

  // What a round of one of batches() may verify, in increasing order. The last is all_rows().
  std::vector<int> round_rows(int batch) const;
  int all_rows(int batch) const noexcept { return batch * rows_each_; }
  int max_rows() const noexcept;

 private:
  Buckets batches_;
  Buckets passes_;
  Buckets scored_rows_;
  Buckets ragged_rows_;
  int rows_each_;
  bool is_ragged_;
};

}  // namespace draftgraph
