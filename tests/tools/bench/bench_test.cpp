// The benchmarks' workloads at tiny shapes. Nothing here depends on how long anything takes.
#include <set>

#include "bench/accept_step.hpp"
#include "bench/capture_cost.hpp"
#include "bench/draft_step.hpp"
#include "bench/engine_steps.hpp"
#include "bench/exchanges.hpp"
#include "bench/random_values.hpp"
#include "bench/select_chain.hpp"
#include "bench/target_pass.hpp"
#include "bench/whole_round.hpp"
#include "draftgraph/testing.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::bench {
namespace {

using namespace test;
using testing::SizeIs;

ModelShape tiny() { return find_shape("tiny-qwen3"); }

using BenchTest = BackendTest;
DRAFTGRAPH_TEST_EVERYWHERE(BenchTest);

TEST_P(BenchTest, OneDrafterServesEveryLoadOnTwoRanks) {
  const std::vector<Load> loads{{1, 100}, {10, 16}};
  DraftStep step(make_group(2), tiny(), loads);
  for (const Load& load : loads) EXPECT_THAT(step.time(load, 11), SizeIs(11));
  EXPECT_THAT([&] { step.time({1, 200}, 1); }, fails_with(ErrorCode::InvalidInput, "not 208"));
}

TEST_P(BenchTest, EveryDrafterTakesAContextForEachRequest) {
  const Load load{4, 20, {1, 100, 3}, {.temperature = 0}};
  for (const char* drafter : {"dspark", "dflash", "eagle3"}) {
    DraftStep step(make_group(1), find_shape("tiny-qwen3", drafter), {load});
    EXPECT_THAT(step.time(load, 2), SizeIs(2));
    EXPECT_THAT([&] { step.time({1, 0}, 1); }, fails_with(ErrorCode::InvalidInput, "not 0"));
  }
}

TEST_P(BenchTest, AcceptingRunsWithTopKAndTopP) {
  const Load load{.batch = 3, .sampling = {.temperature = 1, .top_k = 20, .top_p = 0.95F}};
  EXPECT_THAT(time_accept(*make_group(1)->rank(0), tiny(), load, 2), SizeIs(2));
}

TEST_P(BenchTest, PrefillTakesSeveralPrompts) {
  EXPECT_THAT(time_prefill(make_group(1), tiny(), 20, 2, 3), SizeIs(2));
}

TEST_P(BenchTest, ShardRunsWithoutItsPeers) {
  EXPECT_THAT(DraftStep(make_group(1), tiny(), {{2, 16}}, 4).time({2, 16}, 2), SizeIs(2));
}

TEST_P(BenchTest, SelectChainIsFlushedBeforeEveryTimedReplay) {
  EXPECT_THAT(time_select_chain(*make_group(1)->rank(0), tiny(), 1, 3), SizeIs(3));
  EXPECT_EQ(std::ranges::count(driver_->calls(CallKind::Launch), "flush_cache", &Call::name), 3);
}

TEST_P(BenchTest, TargetServesEveryLoadWithAndWithoutTaps) {
  const std::vector<Load> loads{{1, 40}, {17, 16}, {2, 0}};
  for (const auto& [name, tokens] : {std::pair{"tiny-qwen3", 8}, {"tiny-llama", 1}}) {
    TargetPass pass(make_group(1)->rank(0), find_shape(name), loads, tokens);
    for (const Load& load : loads) EXPECT_THAT(pass.time(load, 2), SizeIs(2));
    EXPECT_THAT([&] { pass.time({18, 16}, 1); }, fails_with(ErrorCode::InvalidInput, "not 18"));
    EXPECT_THAT([&] { pass.time({1, 41}, 1); }, fails_with(ErrorCode::InvalidInput, "not 41"));
  }
}

TEST_P(BenchTest, OneEngineTimesTheWholeRoundOfEveryLoad) {
  const std::vector<Load> loads{{5, 16}, {1, 40}, {5, 16}};
  WholeRound round(make_group(1)->rank(0), tiny(), loads, 3);
  for (const Load& load : loads)
    EXPECT_THAT(round.time(load), testing::AllOf(SizeIs(3), testing::Each(testing::Gt(0))));
  EXPECT_THAT([&] { round.time({6, 16}); }, fails_with(ErrorCode::InvalidInput, "not 6"));
}

TEST_P(BenchTest, EveryRoundHasAHostTimeAndADeviceTime) {
  const RoundTimes times = time_rounds(make_group(1), tiny(), {2, 16}, 4);
  EXPECT_THAT(times.host, SizeIs(4));
  EXPECT_THAT(times.device, testing::AllOf(SizeIs(4), testing::Each(testing::Gt(0))));
}

TEST_P(BenchTest, CaptureCoversSixteenBucketsAndCountsScratchApart) {
  const auto group = make_group(1);
  const CaptureCost cost = measure_capture(group->rank(0), tiny(), 16);
  EXPECT_EQ(cost.buckets, 16);
  EXPECT_THAT(driver_->graphs(), SizeIs(16));
  EXPECT_GT(cost.scratch_bytes, 0);
  if (on_gpu()) return;  // where loaded code and other processes take memory too
  EXPECT_GT(cost.other_bytes, 0);
  EXPECT_LT(cost.other_bytes, cost.scratch_bytes);
}

TEST_P(BenchTest, AllReduceRunsAloneAndOnTwoRanks) {
  for (const int ranks : {1, 2}) {
    EXPECT_THAT(time_all_reduce(*make_group(ranks), tiny(), 1, 2), SizeIs(2));
  }
}

// What rank 0's captured launches write to one peer's inbox on the CPU model.
Exchanges observe_exchanges(int ranks, int batch) {
  const auto model = make_cpu_driver(ranks);
  const auto driver = nice_mock(model);
  Exchanges seen;
  ON_CALL(*driver, launch).WillByDefault([&](StreamView stream, const Launch& launch) {
    model->launch(stream, launch);
    if (stream.device != 0 || !model->is_capturing(stream)) return;
    for (const CpuStep& step : launch.cpu) {
      const Compute* compute = std::get_if<Compute>(&step);
      if (compute == nullptr || !compute->touches) continue;
      const std::vector<Touch> touches = compute->touches();
      if (touches.empty() || touches.back().mode != AccessMode::Write) continue;
      ++seen.count;
      seen.bytes += static_cast<std::int64_t>(touches.back().bytes);
    }
  });
  std::vector<int> devices{0, 1, 2, 3};
  devices.resize(ranks);
  DraftStep(std::make_shared<RankGroup>(driver, devices), tiny(), {{batch, 16}})
      .time({batch, 16}, 1);
  return seen;
}

TEST(Exchanges, CountIsWhatTheLaunchesSend) {
  for (const auto& [ranks, batch] : {std::pair{2, 1}, {4, 1}, {2, 8}}) {
    const Exchanges counted = count_exchanges(tiny(), batch);
    EXPECT_THAT(observe_exchanges(ranks, batch), testing::FieldsAre(counted.count, counted.bytes));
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
