#include "rows/ragged.hpp"

#include <numeric>
#include <random>

#include "draftgraph/testing.hpp"
#include "support/matrices.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;

class Ragged : public BackendTest {
 protected:
  // How many rows each sequence gets. One with a negative slot is padding.
  static std::vector<int> allot(Rank& rank, const std::vector<int>& slots,
                                const std::vector<float>& confidences, int rows) {
    const auto batch = static_cast<int>(slots.size());
    const int drafts = static_cast<int>(confidences.size()) / batch;
    std::vector<Sequence> sequences(batch);
    for (int i = 0; i < batch; ++i) sequences[i].slot = slots[i];
    const Buffer given = rank.allocate_copy(sequences);
    const Matrix chances{rank.allocate_copy(confidences), DType::F32, batch, drafts, drafts};
    const Matrix tokens = Matrix::allocate(rank, DType::I32, batch, drafts);
    const Buffer first_rows = rank.allocate((batch + 1) * sizeof(std::int32_t));
    const Step step = [&](Recorder& recorder) {
      kernels::allot_rows(recorder, given, batch, rows, tokens, chances, first_rows);
    };
    rank.prime(step);
    rank.run({}, step);
    std::vector<int> counts = download_all<int>(rank, first_rows);
    EXPECT_EQ(counts.front(), 0);
    std::adjacent_difference(counts.begin(), counts.end(), counts.begin());
    return {counts.begin() + 1, counts.end()};
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Ragged);

TEST_P(Ragged, RowsGoByTheProductOfConfidencesAndPaddingComesLast) {
  const auto group = make_group(1);
  const auto counts = [&](int rows) {
    return allot(*group->rank(0), {0, -1, 2}, {0.9F, 0.5F, 0.9F, 1, 1, 1, 0.6F, NAN, 1}, rows);
  };
  EXPECT_THAT(counts(3), ElementsAre(2, 0, 1));
  EXPECT_THAT(counts(4), ElementsAre(2, 0, 2));
  EXPECT_THAT(counts(6), ElementsAre(4, 0, 2));
  EXPECT_THAT(counts(8), ElementsAre(4, 0, 4));
  EXPECT_THAT(counts(10), ElementsAre(4, 2, 4));
}

TEST_P(Ragged, TiesGoToTheEarlierPosition) {
  const auto group = make_group(1);
  EXPECT_THAT(allot(*group->rank(0), {0, 1, 2}, std::vector<float>(9, 1), 7), ElementsAre(3, 2, 2));
}

TEST_P(Ragged, NoDraftsFateDependsOnALaterConfidence) {
  constexpr int kBatch = 64;
  constexpr int kDrafts = 7;
  const auto group = make_group(1);
  for (int seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const auto quarter = [&] { return static_cast<float>(1 + random() % 4) / 4; };  // for many ties
    std::vector<float> confidences(std::size_t{kBatch} * kDrafts);
    std::ranges::generate(confidences, quarter);
    const std::vector<int> slots(kBatch);
    const int rows = kBatch + 10 * seed;
    const std::vector<int> before = allot(*group->rank(0), slots, confidences, rows);
    EXPECT_EQ(std::reduce(before.begin(), before.end()), rows);
    const int known = 1 + seed % 3;
    for (int i = known; i < kDrafts; ++i)
      confidences[seed * kDrafts + i] = static_cast<float>(seed % 2);
    const std::vector<int> after = allot(*group->rank(0), slots, confidences, rows);
    EXPECT_EQ(std::min(after[seed], 1 + known), std::min(before[seed], 1 + known));
  }
}

}  // namespace
}  // namespace draftgraph::test
