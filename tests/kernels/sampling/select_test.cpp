#include "core/hopper.hpp"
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
           shape.is_published() ? std::vector{1, 9} : std::vector{1, 3, 9, 20, 64, 70, 130}) {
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

// As a server asks for q, and a greedy drafter for none.
TEST_P(Select, CopiesOfTheLogitsAreWhatAChainLeavesInPlace) {
  make_group(1)->run([&](Rank& rank) {
    for (const int batch : {3, 37}) {
      Shape shape = shapes().front();
      shape.vocabulary = 1003;
      Rig rig(rank, shape, batch);
      std::vector<Sequence> sequences = mixed_sequences(batch);
      for (Sequence& sequence : sequences) sequence.slot = batch - 1 - sequence.slot;
      sequences.back().slot = kPaddingSlot;
      const kernels::DraftLogits logits{rig.logits(sequences, 2),
                                        rig.random(shape.dtype, 1003, shape.markov_rank, 1),
                                        rig.weight(1003, shape.markov_rank)};
      const Matrix anchors = Matrix::allocate(rank, DType::I32, batch, 1);
      const auto unbiased = download_all<std::byte>(rank, logits.base.values.buffer);
      const auto choose_with = [&](const kernels::LogitCopies& copies) {
        upload_all(rank, logits.base.values.buffer, unbiased);
        const kernels::SelectOutputs outputs{
            .tokens = Matrix::allocate(rank, DType::I32, batch, 2),
            .summaries = rank.allocate(sizeof(kernels::Summary) * batch * 2),
            .copies = copies,
            .keeps_bias = copies.values.empty()};
        run_step(rank, [&](Recorder& recorder) {
          kernels::select_chain(recorder, rig.workspace, logits, anchors, outputs);
        });
        return download_matrix(rank, outputs.tokens);
      };
      const std::vector<float> tokens = choose_with({});
      const std::vector<float> biased = download_matrix(rank, logits.base.values);
      for (const bool is_by_slot : {false, true}) {
        const Matrix copies{rank.allocate(sizeof(float) * biased.size()), DType::F32, 2 * batch,
                            1003, 1003};
        EXPECT_EQ(choose_with({copies, is_by_slot}), tokens);
        constexpr std::ptrdiff_t kEach = std::ptrdiff_t{2} * 1003;
        std::vector<float> expected(biased.size());
        for (int i = 0; i + 1 < batch; ++i) {
          if (is_greedy(sequences[i].sampling)) continue;
          std::copy_n(biased.begin() + i * kEach, kEach,
                      expected.begin() + (is_by_slot ? sequences[i].slot : i) * kEach);
        }
        EXPECT_TRUE(download_matrix(rank, copies) == expected) << "batch " << batch;
      }
    }
  });
}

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

TEST_P(Select, TileWinnersGiveTheTokensAndFaultsOfTheWholeLogits) {
  constexpr int kBatch = 20;
  constexpr int kPositions = 15;
  constexpr int kRows = kBatch * kPositions;
  constexpr int kDistinct = 333;  // later tokens repeat these, so every best has a tie
  make_group(1)->run([&](Rank& rank) {
    Shape shape = shapes().front();
    shape.vocabulary = 1004;
    ASSERT_EQ(kernels::can_project_winners(rank, kRows, shape.vocabulary),
              kernels::has_wgmma(rank));
    if (!kernels::has_wgmma(rank)) return;
    Rig rig(rank, shape, kRows);
    std::vector<float> weights = random_floats(kDistinct * shape.hidden, 0, 1, 1);
    for (int i = 0; std::ssize(weights) < std::ptrdiff_t{shape.vocabulary} * shape.hidden; ++i)
      weights.push_back(weights[i]);
    std::vector<float> input = random_floats(kRows * shape.hidden, 0, 1, 2);
    input.back() = NAN;
    const kernels::Product head{"head",
                                {upload_matrix(rank, shape.dtype, shape.hidden, input)},
                                upload_matrix(rank, shape.dtype, shape.hidden, weights)};
    const kernels::ShardedLogits base =
        rig.logits(std::vector(kBatch, Sequence{.slot = 0}), kPositions);
    const kernels::SelectOutputs outputs{rig.output("drafts", DType::I32, kBatch, kPositions),
                                         rank.allocate(kRows * sizeof(kernels::Summary))};
    const Matrix faults = rig.output("faults", DType::I32, kBatch, 1);
    const auto choose_by = [&](bool by_winners) {
      run_step(rank, [&](Recorder& recorder) {
        Matrix winners;
        kernels::run_pipeline(recorder, rig.workspace, [&](kernels::Pipeline& pipeline) {
          if (!by_winners) return project_logits(pipeline, head, base.values);
          winners = project_winners(pipeline, head);
        });
        if (by_winners) {
          select_winners(recorder, rig.workspace, base, winners, outputs);
        } else {
          select_chain(recorder, rig.workspace, {base}, {}, outputs);
        }
        kernels::write_draft_outputs(recorder, {{base}, outputs.summaries, outputs.tokens}, {}, {},
                                     {}, faults);
      });
      return std::pair(download_matrix(rank, outputs.tokens), download_matrix(rank, faults));
    };
    const auto found = choose_by(true);
    EXPECT_EQ(found, choose_by(false));
    EXPECT_THAT(found.first, Each(testing::Lt(kDistinct)));
    std::vector<float> expected_faults(kBatch);
    expected_faults.back() = static_cast<int>(DraftFault::Logits);
    EXPECT_EQ(found.second, expected_faults);
  });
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
