#include "model/layers/vocabulary.hpp"

#include <algorithm>
#include <sstream>

#include "core/random.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

// Every rank judges all the shards, so that all refuse the same one.
void expect_cover(const std::vector<std::string>& shards, int size) {
  std::int64_t next = 0;
  for (std::size_t rank = 0; rank < shards.size(); ++rank) {
    VocabularyShard shard;
    std::istringstream(shards[rank]) >> shard.first >> shard.count;
    const auto refuse = [&](const auto&... parts) {
      fail(ErrorCode::InvalidInput, "rank ", rank, "'s vocabulary_shard, of ", shard.count,
           " tokens from ", shard.first, ", ", parts...);
    };
    if (shard.first != next) refuse("should start at ", next);
    if (shard.first % kernels::kTokensPerDraw != 0) {
      refuse("must start at a multiple of ", kernels::kTokensPerDraw);
    }
    if (shard.count < 1 || shard.first >= size) refuse("has none of the ", size, " real ones");
    next += shard.count;
    if (rank + 1 == shards.size() && next < size) {
      refuse("is the last, but the vocabulary has ", size, " tokens");
    }
  }
}

}  // namespace

Vocabulary::Vocabulary(Rank& rank, int size, const VocabularyShard& given)
    : size_(size), tokens_{given.first, given.count} {
  if (given.first == 0 && given.count == 0) {
    tokens_ = split_evenly(size, kernels::kTokensPerDraw, rank.index(), rank.world_size(),
                           "a vocabulary");
  }
  expect_cover(rank.agree(concat("to split a vocabulary of ", size),
                          concat(tokens_.first, " ", tokens_.count)),
               size);
  padded_count_ = tokens_.count;
  tokens_.count = std::min(tokens_.count, size - tokens_.first);
}

Range Vocabulary::find_in(std::string_view name, int extent) const {
  if (extent == tokens_.count || extent == padded_count_) return {0, tokens_.count};
  if (extent >= size_) return tokens_;
  fail(ErrorCode::InvalidInput, name, " has a shape with ", extent,
       " tokens, but should have at least all ", size_,
       tokens_.count == size_ ? ""
                              : concat(", or the ", padded_count_, " of this rank's shard from ",
                                       tokens_.first, "; vocabulary_shard sets that"));
}

}  // namespace draftgraph
