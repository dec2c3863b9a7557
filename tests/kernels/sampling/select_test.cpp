#include "draftgraph/internal/fail.hpp"
#include "kernels/parity.hpp"
#include "kernels/proposer.hpp"

namespace draftgraph::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Select : public Parity {
 protected:
  void expect_chain_matches(const Shape& shape, int world_size, int batch, bool sparse) {
    SCOPED_TRACE(concat("batch ", batch));
    expect_matches_reference(shape, world_size, [&](Rig& rig) {
      const int positions = shape.is_published() && batch == 1 ? 7 : 3;
      return biased_chain(rig, rig.logits(mixed_sequences(batch), positions), sparse);
    });
  }

  void expect_chains_match(int world_size, bool sparse) {
    for (const Shape& shape : shapes()) {
      for (const int batch :
           shape.is_published() ? std::vector{1, 9} : std::vector{1, 3, 9, 20, 64, 70}) {
        expect_chain_matches(shape, world_size, batch, sparse);
      }
    }
  }

  // Two ranks choose once for each row of `logits`, which has the whole vocabulary.
  void choose(const std::vector<std::vector<float>>& logits, float temperature, bool sparse,
              const std::function<void(Rank&, const Proposer&)>& check) {
    make_group(2)->run([&](Rank& rank) {
      Shape shape = shapes().front();
      shape.vocabulary = static_cast<int>(logits.front().size());
      const int batch = static_cast<int>(logits.size());
      Rig rig(rank, shape, batch);
      kernels::ShardedLogits base =
          rig.logits(std::vector(batch, Sequence{.slot = 0, .sampling = {temperature}}), 1);
      std::vector<float> shard;
      for (const auto& row : logits)
        std::copy_n(row.begin() + base.first_token, base.values.columns, std::back_inserter(shard));
      base.values = upload_matrix(rank, DType::F32, base.values.columns, shard);
      const Proposer chain(rig, {base}, sparse);
      run_step(rank, [&](Recorder& recorder) { chain.propose(recorder, rig.workspace); });
      check(rank, chain);
    });
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Select);

TEST_P(Select, Dense) { expect_chains_match(1, false); }
TEST_P(Select, DenseOnTwoRanks) { expect_chains_match(2, false); }
TEST_P(Select, Top32) { expect_chains_match(1, true); }
TEST_P(Select, Top32OnTwoRanks) { expect_chains_match(2, true); }

// More of W2 than the blocks can keep: by its depth, and by its tokens.
TEST_P(Select, LargeMarkovHeads) {
  for (const auto& [vocabulary, rank] : {std::pair{3000, 600}, std::pair{170'003, 8}}) {
    Shape shape = shapes().front();
    shape.vocabulary = vocabulary;
    shape.markov_rank = rank;
    expect_chain_matches(shape, 1, 2, false);
    expect_chain_matches(shape, 1, 9, true);
  }
}

TEST_P(Select, TiesGoToTheLowerIdOnTwoRanks) {
  for (const bool sparse : {false, true}) {
    choose({{0, 1, 0, 1, 0, 1, 0}, {0, 0, 0, 0, 0, 1, 1}, {-1, -1, -0.0F, -1, 0, -1, -1}}, 0,
           sparse, [](Rank& rank, const Proposer& chain) {
             EXPECT_THAT(download_matrix(rank, chain.proposal.tokens), ElementsAre(1, 5, 2));
           });
  }
}

TEST_P(Select, UnusableRowsGiveAValidTokenAndAFlagOnTwoRanks) {
  const std::vector<float> masked(7, -INFINITY);
  std::vector<float> one_left = masked;
  one_left[6] = 0;
  for (const bool sparse : {false, true}) {
    for (const float temperature : {0.0F, 1.0F}) {
      choose({std::vector<float>(7, NAN), masked, {0, 0, 0, 0, 0, NAN, 0}, one_left}, temperature,
             sparse, [](Rank& rank, const Proposer& chain) {
               const std::vector<float> tokens = download_matrix(rank, chain.proposal.tokens);
               EXPECT_THAT(tokens, Each(testing::AllOf(testing::Ge(0), testing::Lt(7))));
               EXPECT_EQ(tokens.back(), 6);
               EXPECT_THAT(download_matrix(rank, chain.faults), ElementsAre(1, 1, 1, 0));
             });
    }
  }
}

}  // namespace
}  // namespace draftgraph::test
