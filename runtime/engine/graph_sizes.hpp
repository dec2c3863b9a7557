#pragma once

#include "draftgraph/engine.hpp"

namespace draftgraph {

inline constexpr int kLargestChunk = 2048;

// The sizes at which an engine has graphs. Work between two of them is padded.
class GraphSizes {
 public:
  GraphSizes(const EngineOptions& options, int drafts);

  const Buckets& batches() const noexcept { return batches_; }
  const Buckets& chunks() const noexcept { return chunks_; }
  // For one of batches(), in increasing order. The last is all_rows(), and the others are ragged.
  std::vector<int> round_rows(int batch) const;
  int all_rows(int batch) const noexcept { return batch * rows_each_; }
  int max_rows() const noexcept;

 private:
  Buckets batches_;
  Buckets chunks_;
  int rows_each_;
  bool is_ragged_;
};

}  // namespace draftgraph
