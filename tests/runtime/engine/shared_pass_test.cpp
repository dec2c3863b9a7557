// Several requests in one pass of the target, which changes none of their results.
#include "draftgraph/testing.hpp"
#include "support/models.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

// Prompts with different seeds have no page in common.
Request request_of(int prompt, int max_tokens, int seed) {
  Request request{std::vector<std::int32_t>(prompt), max_tokens, {0.9F, 0, 1, seed}, true};
  for (int i = 0; i < prompt; ++i) request.prompt[i] = (seed + i * i) % kToyVocabulary;
  return request;
}

// In words: the requests that a step reports, each with "!" for its first token.
std::string step(Engine& engine) {
  std::string text;
  for (const Progress& progress : engine.step())
    text +=
        (text.empty() ? "" : " ") + std::to_string(progress.request) + (progress.round ? "" : "!");
  return text;
}

using SharedPass = BackendTest;
DRAFTGRAPH_TEST_EVERYWHERE(SharedPass);

using ExactSharedPass = BackendTest;
DRAFTGRAPH_TEST_ON(ExactSharedPass, Backend::CpuModel);

TEST_P(SharedPass, PromptsFillItWithNoPadding) {
  Engine engine(make_group(1), *toy_target(), toy_drafter().get(),
                {.max_context = 512, .prefill_tokens = 256});
  int seed = 0;
  for (const int prompt : {100, 1, 100, 400, 167}) engine.submit(request_of(prompt, 1, ++seed));
  EXPECT_THAT((std::array{step(engine), step(engine), step(engine)}),
              ElementsAre("0! 1! 2!", "", "3! 4!"));
  EXPECT_TRUE(engine.idle());
  EXPECT_EQ(engine.stats().graphs.rows, 3 * 256);
  EXPECT_EQ(engine.stats().graphs.padding_rows, 0);
}

TEST_P(SharedPass, RunningRequestsGetTokensInEveryPassOfALongPrompt) {
  for (const auto& drafter : {toy_drafter(), std::shared_ptr<Checkpoint>()}) {
    Engine engine(make_group(1), *toy_target(), drafter.get(),
                  {.max_context = 256, .prefill_tokens = 64});
    for (const int seed : {1, 2}) engine.submit(request_of(32, 100, seed));
    engine.submit(request_of(160, 90, 3));
    engine.submit(request_of(5, 100, 4));
    EXPECT_THAT((std::array{step(engine), step(engine), step(engine)}),
                ElementsAre("0! 1!", "0 1", "0 1"));
    EXPECT_EQ(engine.stats().graphs.padding_rows, 0);
    EXPECT_EQ(step(engine), "0 1 2! 3!");
    const EngineStats stats = engine.stats();
    EXPECT_EQ(stats.rounds, 3);
    EXPECT_EQ(stats.prefill_tokens, 32 + 32 + 160 + 5);
    EXPECT_GT(stats.device_ms.prefill, 0);
    EXPECT_EQ(stats.device_ms.draft > 0, drafter != nullptr);
    EXPECT_EQ(stats.device_ms.verify, 0);
    EXPECT_EQ(step(engine), "0 1 2 3");
  }
}

TEST_P(SharedPass, ChunkThatEndsNoPromptDrawsNothingAndLongRunsHaveTheirKernel) {
  const auto driver = nice_mock(driver_);
  std::vector<std::string> launches;
  Engine engine(std::make_shared<RankGroup>(driver, devices_for(1)), *toy_target(), nullptr,
                {.max_batch = 64,
                 .max_context = 512,
                 .use_graphs = false,
                 .run_ahead = false,
                 .prefill_tokens = 384});
  ON_CALL(*driver, launch).WillByDefault([&](StreamView stream, const Launch& launch) {
    launches.push_back(launch.name + ": " + launch.variant);
    driver_->launch(stream, launch);
  });
  engine.submit(request_of(390, 1, 1));
  const auto draws = Contains(HasSubstr("draw_next_token"));
  engine.step();
  EXPECT_THAT(launches, Contains(HasSubstr("prompt attention")));
  EXPECT_THAT(launches, testing::Not(draws));
  engine.step();
  EXPECT_THAT(launches, draws);
}

// More requests than slots, so that prompts keep arriving beside the rounds.
TEST_P(ExactSharedPass, EachRequestGivesWhatItDoesAloneWithAnyDrafter) {
  std::vector<Request> requests = mixed_requests(7);
  for (int i = 0; i < 7; i += 2) {
    requests[i].sampling.repetition_penalty = 1.3F;
    requests[i].sampling.frequency_penalty = 0.5F;
  }
  for (const auto& drafter : {bundled_drafter(), reference_drafter("tiny-eagle3"), bundled_target(),
                              open_drafter("ngram"), std::shared_ptr<Checkpoint>()}) {
    EngineOptions options{.dtype = DType::F32, .max_batch = 1, .max_context = 128};
    Engine alone(make_group(1), *bundled_target(), drafter.get(), options);
    options.max_batch = 4;
    options.prefill_tokens = 72;
    Engine engine(make_group(1), *bundled_target(), drafter.get(), options);
    EXPECT_EQ(generate(engine, requests), generate(alone, requests));
  }
}

TEST_P(ExactSharedPass, ConfidenceSchedulerLeavesOutDraftsBesideAPromptToo) {
  const std::vector<Request> requests = [] {
    std::vector<Request> greedy(8, {{}, 60, {}, true});
    for (int i = 0; i < 8; ++i) greedy[i].prompt = request_of(i < 7 ? 3 : 300, 1, i).prompt;
    return greedy;
  }();
  Engine plain(make_group(1), *toy_target(), nullptr,
               {.dtype = DType::F32, .max_batch = 1, .max_context = 512});
  Engine engine(make_group(2), *toy_target(), opinionated_toy_drafter().get(),
                {.dtype = DType::F32,
                 .max_context = 512,
                 .prefill_tokens = 64,
                 .schedule_drafts = true,
                 .round_ms = [](int batch, int rows) { return 1.0 * batch + rows; }});
  EngineStats beside;
  const auto found = generate(engine, requests, {}, [&] {
    if (engine.stats().device_ms.verify == 0) beside = engine.stats();
  });
  EXPECT_GT(beside.rounds, 4);
  EXPECT_LT(beside.verified.back(), beside.verified.front());
  const auto expected = generate(plain, requests);
  for (int i = 0; i < 8; ++i) EXPECT_EQ(found[i].tokens, expected[i].tokens) << i;
}

TEST_P(ExactSharedPass, CancellingAnyRequestAtAnyStepLeavesTheOthersAlone) {
  const std::vector<Request> requests{request_of(3, 20, 1), request_of(4, 20, 2),
                                      request_of(40, 9, 3), request_of(9, 9, 4)};
  Engine engine(make_group(2), *toy_target(), toy_drafter().get(),
                {.dtype = DType::F32,
                 .max_batch = 3,
                 .max_context = 64,
                 .reuse_prefixes = false,
                 .prefill_tokens = 16});
  const std::vector<Generation> expected = generate(engine, requests);
  std::int64_t first = 0;
  for (int cancelled = 0; cancelled < 4; ++cancelled) {
    for (int steps = 1; steps < 8; ++steps) {
      first += 4;
      int left = steps;
      std::vector<Generation> found = generate(engine, requests, {}, [&] {
        if (--left == 0) engine.cancel(first + cancelled);
      });
      if (found[cancelled].finish == Finish::Cancelled) found[cancelled] = expected[cancelled];
      EXPECT_EQ(found, expected) << cancelled << " after " << steps;
    }
  }
}

TEST_P(ExactSharedPass, ResetAtAnyStepLosesNothing) {
  std::vector<Request> requests{request_of(3, 20, 1), request_of(40, 9, 2), request_of(20, 9, 3)};
  for (Request& request : requests) request.sampling.frequency_penalty = 1;
  Engine engine(
      make_group(2), *toy_target(), toy_drafter().get(),
      {.dtype = DType::F32, .max_context = 64, .reuse_prefixes = false, .prefill_tokens = 16});
  const std::vector<Generation> expected = generate(engine, requests);
  for (int steps = 1; steps < 9; ++steps) {
    int left = steps;
    const auto reset_once = [&] {
      if (--left == 0) engine.reset();
    };
    EXPECT_EQ(generate(engine, requests, {}, reset_once), expected) << steps;
  }
}

TEST_P(ExactSharedPass, PromptsThatArriveTogetherRunALongCommonPrefixOnce) {
  for (const auto& [common, cached] : {std::pair(136, 3 * 128), {40, 0}}) {
    std::vector<Request> requests(4, request_of(common, 6, 1));
    for (int i = 0; i < 4; ++i) requests[i].prompt.push_back(i);
    EngineOptions options{.dtype = DType::F32, .max_context = 160};
    Engine reusing(make_group(2), *toy_target(), toy_drafter().get(), options);
    options.reuse_prefixes = false;
    Engine plain(make_group(2), *toy_target(), toy_drafter().get(), options);
    const std::vector<Generation> expected = generate(plain, requests);
    EXPECT_EQ(generate(reusing, requests), expected);
    EXPECT_EQ(reusing.stats().cached_tokens, cached);
    // Pages that several prompts wrote at once are found too.
    EXPECT_EQ(generate(reusing, requests), expected);
    EXPECT_EQ(reusing.stats().cached_tokens, cached + 4 * (common / 16 * 16));
  }
}

}  // namespace
}  // namespace draftgraph::test
