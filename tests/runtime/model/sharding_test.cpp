#include "model/layers/sharding.hpp"

#include "draftgraph/testing.hpp"

namespace draftgraph::test {
namespace {

const DecoderConfig kConfig{.vocabulary = 50'257,
                            .layers = {{.attention = {.heads = 12, .kv_heads = 2}, .mlp = {101}}}};

TEST(Sharding, PartsCoverAnyVocabularyOnce) {
  for (const int world_size : {1, 2, 4, 6, 12}) {
    int next = 0;
    for (int rank = 0; rank < world_size; ++rank) {
      const Range tokens = shard_decoder(kConfig, rank, world_size, "model").vocabulary;
      EXPECT_EQ(tokens.first, next);
      EXPECT_EQ(tokens.first % 4, 0);
      EXPECT_NEAR(tokens.count, static_cast<double>(kConfig.vocabulary) / world_size, 8);
      next += tokens.count;
    }
    EXPECT_EQ(next, kConfig.vocabulary);
  }
}

TEST(Sharding, ReplicatedKvHeadFollowsItsQueries) {
  for (int rank = 0; rank < 6; ++rank) {
    const LayerShard shard = shard_decoder(kConfig, rank, 6, "model").layers.front();
    EXPECT_EQ(shard.heads, (Range{2 * rank, 2}));
    EXPECT_EQ(shard.kv_heads, (Range{rank / 3, 1}));
  }
}

TEST(Sharding, RefusalListsTheRankCountsThatWork) {
  EXPECT_THAT([] { shard_decoder(kConfig, 0, 3, "model"); },
              fails_with(ErrorCode::InvalidInput, "1, 2, 4, 6, 12"));
}

}  // namespace
}  // namespace draftgraph::test
