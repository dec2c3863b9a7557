// The benchmarks' workloads at tiny shapes. Nothing here depends on how long anything takes.
#include <set>

#include "bench/draft_step.hpp"
#include "bench/random_checkpoint.hpp"
#include "bench/select_chain.hpp"
#include "bench/target_pass.hpp"
#include "draftgraph/testing.hpp"

namespace draftgraph::bench {
namespace {

using namespace test;
using testing::SizeIs;

const ModelShape& tiny() { return find_shape("tiny-qwen3"); }

using BenchTest = BackendTest;
DRAFTGRAPH_TEST_EVERYWHERE(BenchTest);

TEST_P(BenchTest, OneDrafterServesEveryLoadOnTwoRanks) {
  const std::vector<Load> loads{{1, 100}, {10, 16}};
  DraftStep step(make_group(2), tiny(), loads);
  for (const Load& load : loads) EXPECT_THAT(step.time(load, 11), SizeIs(11));
  EXPECT_THAT([&] { step.time({1, 200}, 1); }, fails_with(ErrorCode::InvalidInput, "not 207"));
}

TEST_P(BenchTest, ShardRunsWithoutItsPeers) {
  EXPECT_THAT(DraftStep(make_group(1), tiny(), {{2, 16}}, 4).time({2, 16}, 2), SizeIs(2));
}

TEST_P(BenchTest, SelectChainIsFlushedBeforeEveryTimedReplay) {
  EXPECT_THAT(time_select_chain(*make_group(1)->rank(0), tiny(), 1, 3), SizeIs(3));
  EXPECT_EQ(std::ranges::count(driver_->calls(CallKind::Launch), "flush_cache", &Call::name), 3);
}

TEST_P(BenchTest, TargetRunsWithAndWithoutTaps) {
  for (const char* name : {"tiny-qwen3", "tiny-llama"}) {
    TargetPass pass(make_group(1)->rank(0), find_shape(name), 40);
    EXPECT_THAT(pass.time(8, 40, 2), SizeIs(2));
    EXPECT_THAT(pass.time(1, 16, 2), SizeIs(2));
  }
}

TEST(RandomCheckpoint, NoTwoRowsOfALargeTensorAreAlike) {
  constexpr std::int64_t kRows = 40'000;
  constexpr std::int64_t kRowBytes = 512;
  const HostTensor tensor = make_random_checkpoint("{}")->tensor("weight", {kRows, kRowBytes / 2});
  std::set<std::string_view> rows;
  for (std::int64_t row = 0; row < kRows; ++row) {
    rows.emplace(reinterpret_cast<const char*>(tensor.data.get()) + row * kRowBytes, kRowBytes);
  }
  EXPECT_THAT(rows, SizeIs(kRows));
}

}  // namespace
}  // namespace draftgraph::bench
