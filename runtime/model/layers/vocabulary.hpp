// A vocabulary that the caller may have split and padded in its own way.
#pragma once

#include <string_view>

#include "draftgraph/batch.hpp"
#include "draftgraph/rank.hpp"
#include "model/layers/sharding.hpp"

namespace draftgraph {

class Vocabulary {
 public:
  // Collective. Refuses shards that do not cover all tokens, in the ranks' order.
  Vocabulary(Rank& rank, int size, const VocabularyShard& given);

  // This rank's, without padding.
  Range tokens() const noexcept { return tokens_; }
  // Where those lie along an axis of the caller's, which has every token or this rank's shard.
  Range find_in(std::string_view name, int extent) const;

 private:
  int size_;
  Range tokens_;
  int padded_count_;
};

// What a drafter's embedding and head have from its target.
struct TableSources {
  int vocabulary = 0;  // these two are the model's own unless they are set
  Range tokens;
  // Lent, and cut to `tokens`. What is empty is loaded instead.
  Matrix embedding;
  Matrix head;
  const Checkpoint* target = nullptr;
};

}  // namespace draftgraph
