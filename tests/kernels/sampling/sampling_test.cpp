// Drafting and verifying together give the target's distribution, here worked out by sorting.
#include <algorithm>
#include <numeric>

#include "draftgraph/internal/fail.hpp"
#include "kernels/parity.hpp"
#include "kernels/proposer.hpp"
#include "support/chi_square.hpp"

namespace draftgraph::test {
namespace {

constexpr int kVocabulary = 90;
constexpr int kDrafts = 2;
constexpr int kBatch = 64;
constexpr int kRounds = 300;

std::vector<float> target_logits(int position) {
  return random_floats(kVocabulary, 0, 1.2F, position);
}

std::vector<float> draft_logits(int position) {
  std::vector<float> logits = random_floats(kVocabulary, 0, 0.8F, 100 + position);
  std::ranges::transform(logits, target_logits(position), logits.begin(), std::plus());
  return logits;
}

std::vector<double> exact_distribution(const std::vector<float>& logits,
                                       const SeededSampling& sampling) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int token) { return logits[token]; });
  if (sampling.top_k > 0) order.resize(std::min<std::size_t>(order.size(), sampling.top_k));
  const auto weight = [&](int token) {
    return std::exp(double{logits[token]} / sampling.temperature);
  };
  const double total = std::transform_reduce(order.begin(), order.end(), 0.0, std::plus(), weight);
  std::vector<double> chances(logits.size());
  double kept = 0;
  for (const int token : order) {
    if (kept >= sampling.top_p * total) break;
    kept += chances[token] = weight(token);
  }
  for (double& chance : chances) chance /= kept;
  return chances;
}

// How often each token came out at each position, of the rounds that got that far.
using Counts = std::vector<std::vector<int>>;

class Distribution : public BackendTest {
 protected:
  struct Trial {
    SeededSampling sampling;
    bool sparse = false;
    bool break_residual = false;  // draws from p after a rejection, instead of from p - q
  };

  Counts sample(int world_size, const Trial& trial) {
    Counts counts;
    make_group(world_size)->run([&](Rank& rank) {
      const Counts mine = sample_on(rank, trial);
      if (rank.index() == 0) counts = mine;
    });
    return counts;
  }

  void expect_target_distribution(int world_size, bool sparse) {
    for (const SeededSampling& sampling :
         std::vector<SeededSampling>{{1}, {0.7F, 10}, {1.5F, 0, 0.8F}, {1, 60, 0.9F}, {1, 1000}}) {
      const Counts counts = sample(world_size, {sampling, sparse});
      for (int position = 0; position <= kDrafts; ++position) {
        SCOPED_TRACE(
            concat("top-k ", sampling.top_k, ", top-p ", sampling.top_p, ", position ", position));
        EXPECT_GT(std::reduce(counts[position].begin(), counts[position].end()), 1000);
        EXPECT_LT(misfit(counts[position], exact_distribution(target_logits(position), sampling)),
                  kChiSquareLimit);
      }
    }
  }

 private:
  static kernels::ShardedLogits repeat(Rig& rig, int rows_each,
                                       std::vector<float> (*logits_at)(int)) {
    kernels::ShardedLogits logits = rig.logits(std::vector<Sequence>(kBatch), rows_each);
    std::vector<float> one;
    for (int position = 0; position < rows_each; ++position) {
      std::copy_n(logits_at(position).begin() + logits.first_token, logits.values.columns,
                  std::back_inserter(one));
    }
    std::vector<float> all;
    for (int i = 0; i < kBatch; ++i) all.insert(all.end(), one.begin(), one.end());
    logits.values = upload_matrix(rig.rank, DType::F32, logits.values.columns, all);
    return logits;
  }

  static Counts sample_on(Rank& rank, const Trial& trial) {
    Rig rig(rank, {"", DType::BF16, 8, 0, 0, 0, 0, kVocabulary, 0}, kBatch * (kDrafts + 1));
    const kernels::ShardedLogits target = repeat(rig, kDrafts + 1, target_logits);
    kernels::DraftLogits draft{repeat(rig, kDrafts, draft_logits)};
    draft.base.sequences = target.sequences;
    const Proposer proposer(rig, draft, trial.sparse);
    const kernels::Proposal& proposal = proposer.proposal;
    kernels::Proposal for_residual = proposal;
    if (trial.break_residual) {
      for_residual.probabilities =
          Matrix::allocate(rank, DType::F32, kBatch * kDrafts, proposal.probabilities.columns);
    }
    const Buffer verdicts = rank.allocate(kBatch * sizeof(kernels::Verdict));
    const Step step = [&](Recorder& recorder) {
      proposer.propose(recorder, rig.workspace);
      const auto distribution = kernels::find_distribution(recorder, rig.workspace, target);
      kernels::judge_drafts(recorder, rig.workspace, distribution, proposal, verdicts);
      kernels::draw_next_token(recorder, rig.workspace, distribution, for_residual, verdicts);
    };

    Counts counts(kDrafts + 1, std::vector<int>(kVocabulary));
    std::vector<Sequence> sequences(kBatch, {.slot = 0, .sampling = trial.sampling});
    for (int i = 0; i < kBatch; ++i) sequences[i].sampling.seed = i;
    for (int round = 0; round < kRounds; ++round) {
      for (Sequence& sequence : sequences) sequence.round = round;
      upload_all(rank, target.sequences, sequences);
      run_step(rank, step);
      const std::vector<float> drafts = download_matrix(rank, proposal.tokens);
      auto next_draft = drafts.begin();
      for (const kernels::Verdict& verdict : download_all<kernels::Verdict>(rank, verdicts)) {
        for (int i = 0; i < verdict.accepted; ++i) ++counts[i][static_cast<int>(next_draft[i])];
        ++counts[verdict.accepted][verdict.token];
        next_draft += kDrafts;
      }
    }
    return counts;
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Distribution);

TEST_P(Distribution, IsTheTargetsWithDenseQ) { expect_target_distribution(1, false); }
TEST_P(Distribution, IsTheTargetsWithTop32Q) { expect_target_distribution(1, true); }
TEST_P(Distribution, IsTheTargetsWithDenseQOnTwoRanks) { expect_target_distribution(2, false); }
TEST_P(Distribution, IsTheTargetsWithTop32QOnTwoRanks) { expect_target_distribution(2, true); }

TEST_P(Distribution, TestFailsWhenTheResidualStepIsBroken) {
  for (const bool sparse : {false, true}) {
    const Counts counts = sample(1, {{1}, sparse, true});
    EXPECT_GT(misfit(counts[0], exact_distribution(target_logits(0), {1})), kChiSquareLimit);
  }
}

// From the known-answer file of the Random123 library.
TEST(Philox, MatchesPublishedVectors) {
  using testing::ElementsAre;
  EXPECT_THAT(kernels::philox({}, 0), ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(kernels::philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

}  // namespace
}  // namespace draftgraph::test
