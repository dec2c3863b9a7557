// The verifier alone, on a server's logits. tests/kernels/sampling/verify_test.cpp covers its
// sampling.
#include "draftgraph/verifier.hpp"

#include "core/sequence.hpp"
#include "support/chi_square.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;

constexpr int kVocabulary = 45;
constexpr int kPadded = 64;
constexpr int kDrafts = 2;

// A row for each winner. The padding outbids it, and so must never be read.
std::vector<float> peaked_at(const std::vector<int>& winners) {
  std::vector<float> logits(winners.size() * kPadded);
  for (std::size_t i = 0; i < logits.size(); ++i) {
    const int token = static_cast<int>(i % kPadded);
    logits[i] = token == winners[i / kPadded] ? 5 : 0;
    if (token >= kVocabulary) logits[i] = token % 2 == 0 ? 100 : NAN;
  }
  return logits;
}

void verify(Verifier& verifier, const std::vector<Sequence>& requests, const Matrix& logits,
            const Proposal& proposal) {
  Rank& rank = verifier.rank();
  const Buffer records = rank.allocate_copy(requests);
  rank.barrier();
  Recorder recorder(rank);
  verifier.verify(recorder, as_batch(records, static_cast<int>(requests.size())), logits, proposal);
  rank.synchronize();
  rank.barrier();
}

using VerifierTest = BackendTest;
DRAFTGRAPH_TEST_EVERYWHERE(VerifierTest);

TEST_P(VerifierTest, GreedyVerdictsAreTheSameForEveryLayoutAndType) {
  for (const int world_size : {1, 2}) {
    const auto group = make_group(world_size);
    group->run([&](Rank& rank) {
      const VocabularyShard shard{rank.index() * kPadded / world_size, kPadded / world_size};
      Verifier verifier(group->rank(rank.index()), {kVocabulary, kDrafts, 4, shard});
      verifier.prime(rank.stream());
      const Matrix drafts = upload_matrix(rank, DType::I32, kDrafts, {3, 44, 7, 9, 1, 1, 40, 2});
      const auto values = peaked_at({3, 44, 33, 7, 8, 0, 1, 1, 1, 41, 2, 0});
      for (const DType dtype : {DType::F32, DType::BF16, DType::F16}) {
        const Matrix padded = upload_matrix(rank, dtype, kPadded, values);
        for (const Matrix& logits : {padded, padded.slice_columns(0, kVocabulary),
                                     padded.slice_columns(shard.first, shard.count)}) {
          verify(verifier, {{0}, {1}, {kPaddingSlot}, {3}}, logits, {drafts});
          const VerifierOutputs& out = verifier.outputs();
          EXPECT_THAT(download_matrix(rank, out.tokens),
                      ElementsAre(3, 44, 33, 7, 8, -1, -1, -1, -1, 41, -1, -1));
          EXPECT_THAT(download_matrix(rank, out.counts), ElementsAre(3, 2, 0, 1));
          EXPECT_THAT(download_matrix(rank, out.next_tokens), ElementsAre(33, 8, testing::_, 41));
          EXPECT_THAT(download_matrix(rank, out.faults), testing::Each(0));
        }
      }
    });
  }
}

// The draft is always token 40, which is far likelier than the target makes it.
TEST_P(VerifierTest, DraftsWithNoQStillGiveTheTargetsDistributionOnTwoRanks) {
  constexpr int kBatch = 64;
  const std::vector<float> row = random_floats(kVocabulary, 0, 1, 5);
  std::vector<double> expected(kVocabulary);
  std::ranges::transform(row, expected.begin(), [](float logit) { return std::exp(logit); });
  const double total = std::reduce(expected.begin(), expected.end());
  for (double& probability : expected) probability /= total;

  const auto group = make_group(2);
  group->run([&](Rank& rank) {
    Verifier verifier(group->rank(rank.index()), {kVocabulary, 1, kBatch});
    verifier.prime(rank.stream());
    std::vector<float> values;
    for (int i = 0; i < 2 * kBatch; ++i) values.insert(values.end(), row.begin(), row.end());
    const Matrix logits = upload_matrix(rank, DType::F32, kVocabulary, values);
    const Matrix drafts = upload_matrix(rank, DType::I32, 1, std::vector<float>(kBatch, 40));
    std::vector<int> counts(kVocabulary);
    for (std::uint32_t round = 0; round < 50; ++round) {
      std::vector<Sequence> requests(kBatch);
      for (int i = 0; i < kBatch; ++i) {
        requests[i] = {i, 0, 0, round, {.temperature = 1, .seed = static_cast<std::uint64_t>(i)}};
      }
      verify(verifier, requests, logits, {drafts});
      const auto tokens = download_matrix(rank, verifier.outputs().tokens.slice_columns(0, 1));
      for (const float token : tokens) ++counts.at(static_cast<int>(token));
    }
    EXPECT_LT(misfit(counts, expected), kChiSquareLimit);
    rank.barrier();
  });
}

TEST_P(VerifierTest, NanLogitsFaultTheirRequestAloneAndImpossibleDraftsAreRejected) {
  const auto group = make_group(1);
  Rank& rank = *group->rank(0);
  Verifier verifier(group->rank(0), {kVocabulary, 1, 3});
  verifier.prime(rank.stream());
  std::vector<float> values = peaked_at({1, 2, 3, 4, 5, 6});
  values[7] = NAN;
  verify(verifier, {{0}, {1}, {2}}, upload_matrix(rank, DType::F32, kPadded, values),
         {upload_matrix(rank, DType::I32, 1, {1, -1, 1e6})});
  const VerifierOutputs& out = verifier.outputs();
  EXPECT_THAT(download_matrix(rank, out.faults),
              ElementsAre(static_cast<int>(DraftFault::Logits), 0, 0));
  EXPECT_THAT(download_matrix(rank, out.tokens.slice_rows(1, 2)), ElementsAre(3, -1, 5, -1));
}

// The last rank holds the second draft, and so alone sees its q.
TEST_P(VerifierTest, ADraftThatItsQCannotHaveGivenIsAFaultOnEveryRank) {
  const std::vector<float> chances{0.5F, 0, -2, 30, NAN};
  const int batch = static_cast<int>(chances.size());
  std::vector<float> drafts;
  std::vector<float> q;
  std::vector<int> winners;
  for (const float chance : chances) {
    drafts.insert(drafts.end(), {3, 44});
    winners.insert(winners.end(), {3, 44, 7});
    q.insert(q.end(), kVocabulary, 1.0F / kVocabulary);
    q.insert(q.end(), kVocabulary - 1, (1 - chance) / (kVocabulary - 1));
    q.push_back(chance);
  }
  const auto group = make_group(2);
  group->run([&](Rank& rank) {
    Verifier verifier(group->rank(rank.index()), {kVocabulary, kDrafts, batch});
    verifier.prime(rank.stream());
    verify(verifier, std::vector<Sequence>(batch, {0, 0, 0, 0, {.temperature = 1, .top_k = 1}}),
           upload_matrix(rank, DType::F32, kPadded, peaked_at(winners)),
           {upload_matrix(rank, DType::I32, kDrafts, drafts),
            upload_matrix(rank, DType::F32, kVocabulary, q)});
    constexpr int kFault = static_cast<int>(DraftFault::Proposal);
    EXPECT_THAT(download_matrix(rank, verifier.outputs().faults),
                ElementsAre(0, kFault, kFault, kFault, kFault));
    EXPECT_THAT(download_matrix(rank, verifier.outputs().counts), ElementsAre(3, 2, 2, 2, 2));
  });
}

// Both drafts are certain to be kept, so no q is read for a residual.
TEST_P(VerifierTest, AQThatIsNoDistributionIsAFaultOnEveryRank) {
  // Each request's second q, as the chances of tokens 44, 0 and 30.
  const std::vector<std::array<float, 3>> chances{{0.5F, 0.25F, 0.25F}, {0.5F, 0.25F, 0.255F},
                                                  {0.5F, 4.5F, 5},      {0.05F, 0.02F, 0.03F},
                                                  {0.5F, 1, -0.5F},     {0.5F, 0.5F, NAN}};
  const int batch = static_cast<int>(chances.size());
  std::vector<float> drafts;
  std::vector<int> winners;
  std::vector<float> dense;
  std::vector<float> sparse;
  std::vector<float> ids;
  for (const auto& [of_draft, of_first, of_other] : chances) {
    drafts.insert(drafts.end(), {3, 44});
    winners.insert(winners.end(), {3, 44, 7});
    std::array<float, std::size_t{2} * kVocabulary> rows{};
    rows[3] = 1;
    rows[kVocabulary + 44] = of_draft;
    rows[kVocabulary] = of_first;
    rows[kVocabulary + 30] = of_other;
    dense.insert(dense.end(), rows.begin(), rows.end());
    // The first row's spare entries name no token, or one for the second time.
    sparse.insert(sparse.end(), {1, 0.5F, 0.5F, of_draft, of_first, of_other});
    ids.insert(ids.end(), {3, -1, 3, 44, 0, 30});
  }
  const auto group = make_group(2);
  group->run([&](Rank& rank) {
    Verifier verifier(group->rank(rank.index()), {kVocabulary, kDrafts, batch});
    verifier.prime(rank.stream());
    const Matrix logits = upload_matrix(rank, DType::F32, kPadded, peaked_at(winners));
    const Matrix tokens = upload_matrix(rank, DType::I32, kDrafts, drafts);
    for (const Proposal& proposal :
         {Proposal{tokens, upload_matrix(rank, DType::F32, kVocabulary, dense)},
          Proposal{tokens, upload_matrix(rank, DType::F32, 3, sparse),
                   upload_matrix(rank, DType::I32, 3, ids)}}) {
      verify(verifier, std::vector<Sequence>(batch, {0, 0, 0, 0, {.temperature = 1, .top_k = 1}}),
             logits, proposal);
      constexpr int kFault = static_cast<int>(DraftFault::Proposal);
      EXPECT_THAT(download_matrix(rank, verifier.outputs().faults),
                  ElementsAre(0, 0, kFault, kFault, kFault, kFault));
      verify(verifier, std::vector<Sequence>(batch, {0}), logits, proposal);  // greedy reads no q
      EXPECT_THAT(download_matrix(rank, verifier.outputs().faults), testing::Each(0));
    }
    rank.barrier();
  });
}

TEST_P(VerifierTest, SettingsThatAreNoNumbersOrOutOfRangeFaultTheirRequestAlone) {
  const std::vector<SeededSampling> settings{{NAN},       {1, 0, NAN}, {1, 0, -0.1F}, {1, 0, 1.5F},
                                             {0, 0, NAN}, {-1, -1},    {1, -1, 0},    {INFINITY}};
  std::vector<Sequence> requests;
  requests.reserve(settings.size());
  for (const SeededSampling& sampling : settings) requests.push_back({0, 0, 0, 0, sampling});
  const auto group = make_group(1);
  Rank& rank = *group->rank(0);
  Verifier verifier(group->rank(0), {kVocabulary, 0, 8});
  verifier.prime(rank.stream());
  verify(verifier, requests, upload_matrix(rank, DType::F32, kPadded, peaked_at(std::vector(8, 1))),
         {});
  constexpr int kFault = static_cast<int>(DraftFault::Sampling);
  EXPECT_THAT(download_matrix(rank, verifier.outputs().faults),
              ElementsAre(kFault, kFault, kFault, kFault, 0, 0, 0, 0));
}

TEST_P(VerifierTest, EveryRankRefusesShardsThatLeaveAGap) {
  const auto group = make_group(2);
  group->run([&](Rank& rank) {
    const VerifierOptions options{kVocabulary, kDrafts, 1, {rank.index() * 32, 28}};
    EXPECT_THAT(once([&] { const Verifier verifier(group->rank(rank.index()), options); }),
                fails_saying(ErrorCode::InvalidInput, "rank 1's vocabulary_shard", "start at 28"));
  });
}

}  // namespace
}  // namespace draftgraph::test
