#include "draftgraph/cpu_driver.hpp"
#include "draftgraph/testing.hpp"
#include "support/chi_square.hpp"
#include "support/models.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

class EngineTest : public BackendTest {
 protected:
  std::vector<Generation> run(int world_size, const EngineOptions& options,
                              const std::vector<Request>& requests) {
    Engine engine(make_group(world_size), *bundled_target(), bundled_drafter().get(), options);
    return generate(engine, requests);
  }

  // These fill buckets on both sides of the most rows that a pipeline takes.
  void expect_replay_equals_eager(int world_size) {
    const std::vector<Request> requests = mixed_requests(24);
    EXPECT_EQ(run(world_size, {.max_batch = 24}, requests),
              run(world_size, {.max_batch = 24, .use_graphs = false}, requests));
  }

  // How often each token comes second, third and fourth.
  std::vector<std::vector<int>> count_tokens(const Checkpoint* drafter,
                                             DraftDistribution distribution, int first_seed) {
    constexpr int kTokens = 4;
    Engine engine(make_group(2), *toy_target(), drafter,
                  {.max_batch = 64, .max_context = 16, .distribution = distribution});
    std::vector<Request> requests(3000, {{1, 2}, kTokens, {0.8F, 0, 0.95F}, true});
    for (Request& request : requests) request.sampling.seed = first_seed++;
    std::vector counts(kTokens - 1, std::vector<int>(kToyVocabulary));
    for (const Generation& generation : generate(engine, requests)) {
      for (int i = 1; i < kTokens; ++i) ++counts[i - 1][generation.tokens.at(i)];
    }
    return counts;
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(EngineTest);

using ExactEngine = EngineTest;
DRAFTGRAPH_TEST_ON(ExactEngine, Backend::CpuModel);

TEST_P(EngineTest, ReplayEqualsEagerBitForBit) { expect_replay_equals_eager(1); }
TEST_P(EngineTest, ReplayEqualsEagerBitForBitOnTwoRanks) { expect_replay_equals_eager(2); }

TEST_P(EngineTest, WarmRoundIsOneGraphLaunchARankAndNothingElse) {
  const auto group = make_group(2);
  Engine engine(group, *bundled_target(), bundled_drafter().get(), {});
  for (int i = 0; i < 3; ++i) engine.submit({{5, 6, 7}, 100, {1}, true});
  for (int i = 0; i < 3; ++i) engine.step();  // the last of which sends the new batch
  for (int round = 0; round < 3; ++round) {
    driver_->clear();
    EXPECT_EQ(engine.step().size(), 3);
    const auto replay_on = [&](int rank) {
      return testing::FieldsAre(CallKind::LaunchGraph, group->rank(rank)->device(), false, "");
    };
    EXPECT_THAT(driver_->calls(), testing::UnorderedElementsAre(replay_on(0), replay_on(1)));
  }
}

TEST_P(EngineTest, DraftingLeavesTheSampledDistributionAloneOnTwoRanks) {
  const auto plain = count_tokens(nullptr, DraftDistribution::Dense, 1'000'000);
  for (const auto distribution : {DraftDistribution::Dense, DraftDistribution::Top32}) {
    const auto drafted = count_tokens(toy_drafter().get(), distribution, 0);
    for (std::size_t i = 0; i < plain.size(); ++i)
      EXPECT_LT(misfit(drafted[i], plain[i]), kChiSquareLimit);
  }
}

TEST_P(EngineTest, StopTokenEndsARequestEvenAmongAcceptedDrafts) {
  Engine engine(make_group(1), *toy_target(), toy_drafter().get(), {.max_context = 64});
  std::vector<Request> requests(20, {{1}, 60, {1}});
  for (std::size_t i = 0; i < requests.size(); ++i) requests[i].sampling.seed = i;
  const std::vector<Generation> stopped = generate(engine, requests);
  for (Request& request : requests) request.ignore_eos = true;
  const std::vector<Generation> whole = generate(engine, requests);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    std::vector<std::int32_t> expected = whole[i].tokens;
    ASSERT_EQ(expected.size(), 60);
    const auto stop =
        std::ranges::find_if(expected, [](int token) { return token == 3 || token == 5; });
    EXPECT_EQ(stopped[i].finish, stop == expected.end() ? Finish::Length : Finish::StopToken);
    if (stop != expected.end()) expected.erase(stop + 1, expected.end());
    EXPECT_EQ(stopped[i].tokens, expected);
  }
  EXPECT_THAT(stopped, testing::Contains(Field(&Generation::finish, Finish::StopToken)));
}

TEST_P(EngineTest, DestroyingItFreesEverythingButTheScratchPool) {
  const auto group = make_group(1);
  {
    Engine engine(group, *toy_target(), toy_drafter().get(), {});
    generate(engine, {{{1}, 4}});
  }
  EXPECT_EQ(driver_->calls(CallKind::Allocate).size(), driver_->calls(CallKind::Free).size() + 1);
}

TEST_P(EngineTest, EnginesThatShareAGroupLeaveEachOtherAloneOnTwoRanks) {
  const auto group = make_group(2);
  const auto load = [&] {
    return std::make_unique<Engine>(group, *toy_target(), toy_drafter().get(),
                                    EngineOptions{.max_context = 64});
  };
  const std::vector<Request> requests{{{1, 2}, 20, {.temperature = 1, .seed = 0}, true}};
  auto first = load();
  const std::vector<Generation> alone = generate(*first, requests);
  const auto second = load();
  EXPECT_EQ(generate(*first, requests), alone);
  first.reset();
  EXPECT_EQ(generate(*second, requests), alone);
}

TEST_P(ExactEngine, RequestGivesTheSameAloneInABatchOrAfterWaiting) {
  const std::vector<Request> requests = mixed_requests(7);
  const auto alone = run(2, {.dtype = DType::F32, .max_batch = 1}, requests);
  EXPECT_EQ(run(2, {.dtype = DType::F32, .max_batch = 7}, requests), alone);
  // Blocks run out before slots do.
  EXPECT_EQ(
      run(2, {.dtype = DType::F32, .max_batch = 7, .max_context = 128, .kv_tokens = 1}, requests),
      alone);
}

TEST_P(ExactEngine, SampledTokensDoNotDependOnTheRankCount) {
  const std::vector<Request> requests = mixed_requests(5);
  const auto one = run(1, {.dtype = DType::F32}, requests);
  const auto four = run(4, {.dtype = DType::F32}, requests);
  for (std::size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(four[i].tokens, one[i].tokens);
}

TEST_P(ExactEngine, PromptOfSeveralChunksContinuesAsItsOwnOutputDid) {
  Engine engine(make_group(1), *toy_target(), toy_drafter().get(), {.dtype = DType::F32});
  Request request{std::vector<std::int32_t>(2040), 24, {}, true};
  for (int i = 0; i < std::ssize(request.prompt); ++i) request.prompt[i] = i * i % kToyVocabulary;
  const std::vector<std::int32_t> whole = generate(engine, {request}).front().tokens;
  request.prompt.insert(request.prompt.end(), whole.begin(), whole.begin() + 12);
  request.max_tokens = 12;
  EXPECT_THAT(generate(engine, {request}).front().tokens,
              testing::ElementsAreArray(whole.begin() + 12, whole.end()));
}

TEST(EngineFailure, RankThatDropsItsRoundIsNamedAndTheEngineStaysFailed) {
  const auto driver = nice_mock(make_cpu_driver(2));
  Engine engine(std::make_shared<RankGroup>(driver, std::vector{0, 1}, Deadlines{.device = 1s}),
                *toy_target(), toy_drafter().get(), {});
  engine.submit({{1}, 8, {}, true});
  EXPECT_THAT(engine.step(), ElementsAre(Field(&Progress::tokens, testing::Not(IsEmpty()))));
  ON_CALL(*driver, launch_graph(Field(&StreamView::device, 1), testing::_))
      .WillByDefault(testing::Return());
  engine.step();  // whose round was queued already
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT([&] { engine.step(); }, fails_with(ErrorCode::Timeout, "on the device for rank 1"));
  }
}

}  // namespace
}  // namespace draftgraph::test
