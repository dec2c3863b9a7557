#include "doctor/checked_sums.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using doctor::CheckedSums;

class LazyCapture : public BackendTest {
 protected:
  // The step exchanges once for each row, so ranks at different sizes could not go unnoticed.
  void on_both(const std::function<void(Rank&, const BucketedStep&, const CheckedSums&)>& body) {
    make_group(2)->run([&](Rank& rank) {
      const CheckedSums sums(rank);
      const auto record = [&](Recorder& recorder, int size) {
        recorder.scratch(std::size_t{1024} * size);
        for (int row = 0; row < size; ++row) sums.record(recorder);
      };
      body(rank, {"step", Buckets({2, 4}), record}, sums);
    });
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(LazyCapture);

TEST_P(LazyCapture, CapturesEachBucketOnceAndRunsLargerShapesEagerly) {
  on_both([](Rank& rank, const BucketedStep& step, const CheckedSums& sums) {
    for (const int size : {1, 2, 3, 1, 5, 5}) rank.graphs().run(step, size);
    sums.expect_runs(2 + 2 + 4 + 2 + 5 + 5);
    const GraphStats& stats = rank.graphs().stats();
    EXPECT_THAT(stats, testing::FieldsAre(2, 2, 2, 17, 3, testing::Gt(0), testing::Gt(0)));
    EXPECT_EQ(rank.graphs().size(), 2);
  });
}

TEST_P(LazyCapture, AllRanksCaptureAgainWhenOneHasLostItsGraph) {
  on_both([](Rank& rank, const BucketedStep& step, const CheckedSums& sums) {
    rank.graphs().run(step, 2);
    rank.synchronize();
    rank.barrier();
    if (rank.index() == 1) rank.graphs().clear();
    rank.graphs().run(step, 2);
    sums.expect_runs(4);
    EXPECT_EQ(rank.graphs().stats().captures, 2);
  });
}

TEST_P(LazyCapture, OneRanksBudgetMakesAllRunEagerly) {
  on_both([](Rank& rank, const BucketedStep& step, const CheckedSums& sums) {
    if (rank.index() == 0) rank.graphs().set_budget(5 * rank.graphs().cost(sums.step()));
    for (const int size : {2, 4, 4, 2}) rank.graphs().run(step, size);
    EXPECT_EQ(rank.graphs().size(), 1);
    EXPECT_EQ(rank.graphs().stats().eager_runs, 2);
    if (rank.index() == 0) rank.graphs().set_budget(6 * rank.graphs().cost(sums.step()));
    rank.graphs().run(step, 4);
    EXPECT_EQ(rank.graphs().size(), 2);
    sums.expect_runs(16);
  });
}

TEST_P(LazyCapture, RanksInDifferentBucketsAreRefused) {
  on_both([](Rank& rank, const BucketedStep& step, const CheckedSums& sums) {
    EXPECT_THAT(once([&] { rank.graphs().run(step, 2 + rank.index()); }),
                fails_saying(ErrorCode::Misuse, "'step' at 2", "'step' at 4", "[rank-mismatch]"));
    rank.graphs().run(step, 2);
    sums.expect_runs(2);
  });
}

}  // namespace
}  // namespace draftgraph::test
