// The engine queues a round before it has read the one before, which changes no request's results.
#include <map>
#include <random>

#include "draftgraph/testing.hpp"
#include "support/models.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::test {
namespace {

using testing::IsEmpty;
using testing::SizeIs;

// The toy target stops at 2 of its 48 tokens, so sampled requests end without warning.
Request sampled(int max_tokens, std::uint64_t seed, bool ignore_eos) {
  return {{1, 2}, max_tokens, {.temperature = 1, .seed = seed}, ignore_eos};
}

std::string describe(const std::vector<Progress>& step) {
  std::string text;
  for (const auto& [request, tokens, round, finish, cached, seed] : step) {
    text += testing::PrintToString(std::tuple(request, tokens, static_cast<int>(finish)));
    if (!round) continue;
    text +=
        testing::PrintToString(std::tuple(round->draft_ids, round->confidences, round->accepted));
  }
  return text;
}

class RunAhead : public BackendTest {
 protected:
  static std::unique_ptr<Engine> load(const std::shared_ptr<RankGroup>& group,
                                      EngineOptions options = {}) {
    options.max_context = 64;
    return std::make_unique<Engine>(group, *toy_target(), toy_drafter().get(), options);
  }

  // On all ranks, since the last time.
  std::size_t graphs_started() {
    const std::size_t count = driver_->calls(CallKind::LaunchGraph).size();
    driver_->clear();
    return count;
  }

  // Every request's Progress, while they arrive at random.
  std::map<std::int64_t, std::string> serve(int world_size, const Checkpoint* drafter,
                                            const EngineOptions& options) {
    Engine engine(make_group(world_size), *toy_target(), drafter, options);
    std::mt19937 arrivals(world_size);
    std::mt19937 random(world_size);
    std::map<std::int64_t, std::string> requests;
    for (int submitted = 0; submitted < 40 || !engine.idle();) {
      while (submitted < 40 && arrivals() % 8 == 0) {
        const int max_tokens = 1 + static_cast<int>(random() % 50);
        engine.submit(sampled(max_tokens, ++submitted, random() % 3 == 0));
      }
      for (const Progress& progress : engine.step())
        requests[progress.request] += describe({progress});
    }
    return requests;
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(RunAhead);

using ModelledRunAhead = RunAhead;
DRAFTGRAPH_TEST_ON(ModelledRunAhead, Backend::CpuModel);

TEST_P(ModelledRunAhead, ChangesNoRequestWhileOthersComeAndGo) {
  for (const int world_size : {1, 2}) {
    for (const auto& drafter : {toy_drafter(), std::shared_ptr<Checkpoint>()}) {
      for (const int kv_tokens : {80, 1000}) {  // blocks run out first, or slots do
        EngineOptions options{DType::F32, 3, 64, kv_tokens};
        const auto ahead = serve(world_size, drafter.get(), options);
        EXPECT_THAT(ahead, SizeIs(40));
        options.run_ahead = false;
        EXPECT_EQ(ahead, serve(world_size, drafter.get(), options));
      }
    }
  }
}

TEST_P(RunAhead, KeepsOneRoundQueuedAndWastesNoneOnARequestOfKnownLength) {
  const auto engine = load(make_group(1));
  engine->submit(sampled(40, 0, true));
  engine->step();
  EXPECT_EQ(graphs_started(), 3) << "two for the prompt, and its first round";
  std::size_t reported = 1;
  for (; !engine->idle(); ++reported) engine->step();
  EXPECT_EQ(2 + graphs_started(), reported);
}

TEST_P(RunAhead, GoesOnWhileRequestsComeAndGo) {
  const auto engine = load(make_group(1), {.max_batch = 4});
  engine->submit(sampled(60, 0, true));
  for (int seed = 1; seed < 9; ++seed) engine->submit(sampled(seed % 4 + 1, seed, seed % 2 == 0));
  engine->step();
  EXPECT_GT(graphs_started(), engine->stats().graphs.hits);
  while (engine->stats().finished < 8) {
    engine->step();
    EXPECT_THAT(driver_->calls(CallKind::Copy), IsEmpty());
    EXPECT_GT(graphs_started(), 0);
  }
}

TEST_P(RunAhead, LateRequestJoinsAfterTheQueuedRoundOnTwoRanks) {
  const auto engine = load(make_group(2));
  engine->submit(sampled(40, 0, true));
  engine->step();
  engine->step();
  const std::int64_t late = engine->submit(sampled(40, 1, true));
  EXPECT_THAT(engine->step(), testing::ElementsAre(testing::Field(&Progress::request, late - 1)));
  graphs_started();
  EXPECT_THAT(engine->step(), testing::ElementsAre(testing::Field(&Progress::request, late - 1),
                                                   testing::Field(&Progress::request, late)));
  EXPECT_EQ(graphs_started(), 2) << "one on each rank, and none for the late request alone";
  EXPECT_THAT(engine->step(), SizeIs(2));
}

TEST_P(RunAhead, EnginesTakeTurnsAndEndWithRoundsInFlightOnTwoRanks) {
  const auto group = make_group(2);
  const auto alone = load(group, {.run_ahead = false});
  const auto first = load(group);
  alone->submit(sampled(50, 0, true));
  first->submit(sampled(50, 0, true));
  while (!alone->idle()) {
    const auto passing = load(group);
    passing->submit(sampled(50, 1, true));
    passing->step();
    passing->step();
    EXPECT_EQ(describe(first->step()), describe(alone->step()));
  }
  EXPECT_TRUE(first->idle());
}

TEST_P(ModelledRunAhead, FailureWithARoundInFlightIsFinalAndFreesNothingInUse) {
  for (const char* method : {"launch_graph", "record_event", "synchronize_event"}) {
    for (const int nth : {1, 2}) {
      auto engine = load(make_group(2));
      engine->submit(sampled(50, 0, true));
      engine->step();
      engine->step();
      model_->fail_call(method, nth);
      for (int attempt = 0; attempt < 2; ++attempt) EXPECT_THROW(engine->step(), Error) << method;
      engine.reset();
      std::vector<ModelFinding> findings = model_->take_findings();
      // A rank whose peer never launched waits in vain, and then pushes unordered.
      if (std::string_view(method) == "launch_graph") {
        std::erase_if(findings, [](const auto& found) {
          return found.rule == "deadlock" || found.rule == "stream-race";
        });
      }
      EXPECT_THAT(findings, IsEmpty()) << method << " " << nth;
    }
  }
}

TEST(RunAheadEnding, EveryRankIsWaitedForBeforeAnyFrees) {
  const auto driver = nice_mock(make_cpu_driver(2));
  Engine engine(std::make_shared<RankGroup>(driver, std::vector{0, 1}), *toy_target(), nullptr,
                {.max_context = 64});
  engine.submit(sampled(50, 0, true));
  engine.step();
  engine.step();
  EXPECT_CALL(*driver, synchronize).Times(testing::AnyNumber());  // as each graph is dropped
  testing::ExpectationSet waits;
  for (const int device : {0, 1}) {
    waits += EXPECT_CALL(*driver, synchronize(testing::Field(&StreamView::device, device)))
                 .RetiresOnSaturation();
  }
  EXPECT_CALL(*driver, free).Times(testing::AtLeast(1)).After(waits);
}

}  // namespace
}  // namespace draftgraph::test
