// Requests that join, leave, wait and are preempted.
#include <map>
#include <random>
#include <set>

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/testing.hpp"
#include "support/chi_square.hpp"
#include "support/models.hpp"
#include "support/nice_mock.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;
using testing::Field;

class Batching : public BackendTest {
 protected:
  std::vector<Generation> run(const Checkpoint* drafter, EngineOptions options,
                              const std::vector<Request>& requests, int world_size = 1) {
    options.dtype = DType::F32;
    options.max_context = 128;
    Engine engine(make_group(world_size), *bundled_target(), drafter, options);
    std::vector<Generation> generations = generate(engine, requests);
    stats_ = engine.stats();
    EXPECT_EQ(engine.kv_blocks().device.held, 0);
    return generations;
  }

  void soak(int world_size, bool schedule_drafts);

  EngineStats stats_;
};
DRAFTGRAPH_TEST_EVERYWHERE(Batching);

using ExactBatching = Batching;
DRAFTGRAPH_TEST_ON(ExactBatching, Backend::CpuModel);

// They are too many for one round, so they take turns.
TEST_P(ExactBatching, SeededRequestGivesTheSameAloneAndInABatchOfThreeHundred) {
  std::vector<Request> requests = mixed_requests(300);
  Engine engine(make_group(1), *bundled_target(), bundled_drafter().get(),
                {.dtype = DType::F32, .max_batch = 300, .max_context = 128});
  for (int i = 0; i < 300; ++i) {
    requests[i].prompt.resize(1 + i % 5);
    requests[i].max_tokens = 120;
    engine.submit(requests[i]);
  }
  std::vector<std::vector<std::int32_t>> together(300);
  while (together.back().size() < 4) {
    for (const Progress& progress : engine.step())
      std::ranges::copy(progress.tokens, std::back_inserter(together.at(progress.request)));
  }
  EXPECT_EQ(engine.stats().running, 300);
  for (int i = 0; i < 300; ++i) requests[i].max_tokens = static_cast<int>(together[i].size());
  const auto alone = run(bundled_drafter().get(), {.max_batch = 1}, requests);
  for (int i = 0; i < 300; ++i) EXPECT_EQ(together[i], alone[i].tokens) << i;
}

TEST_P(ExactBatching, TheLargestBatchRunsAtOnceAndNoRequestFallsBehind) {
  std::vector<Request> requests(1024, {{1, 2}, 120, {.temperature = 1}, true});
  for (int i = 0; i < 1024; ++i) requests[i].sampling.seed = i;
  Engine engine(make_group(1), *toy_target(), toy_drafter().get(),
                {.dtype = DType::F32, .max_batch = 1024, .max_context = 128, .kv_tokens = 1 << 17});
  for (const Request& request : requests) engine.submit(request);
  while (engine.stats().running < 1024) engine.step();
  for (int step = 0; step < 4; ++step) engine.step();  // the last prompts
  std::set<std::int64_t> served;
  for (int round = 0; round < 4; ++round) {
    for (const Progress& progress : engine.step())
      EXPECT_TRUE(served.insert(progress.request).second);
  }
  EXPECT_EQ(served.size(), 1024);
  EXPECT_THAT([&] { Engine(make_group(1), *toy_target(), nullptr, {.max_batch = 1025}); },
              fails_with(ErrorCode::InvalidInput, "1024"));
}

TEST_P(ExactBatching, DraftsWithNoQLeaveTheSampledDistributionAlone) {
  const auto count_third_tokens = [&](const Checkpoint* drafter, int first_seed) {
    std::vector<Request> requests(4000, {{1, 2}, 3, {.temperature = 0.8F}, true});
    for (Request& request : requests) request.sampling.seed = first_seed++;
    Engine engine(make_group(1), *toy_target(), drafter,
                  {.max_batch = 200, .max_context = 16, .distribution = DraftDistribution::None});
    std::vector<int> counts(kToyVocabulary);
    for (const Generation& generation : generate(engine, requests)) ++counts[generation.tokens[2]];
    if (drafter != nullptr) {
      EXPECT_GT(engine.stats().accepted.front(), 0);
    }
    return counts;
  };
  EXPECT_LT(misfit(count_third_tokens(toy_drafter().get(), 0), count_third_tokens(nullptr, 4000)),
            kChiSquareLimit);
}

TEST_P(ExactBatching, TheSchedulerAddsGraphsAndDoesNotMultiplyThem) {
  const auto captures = [&](bool schedule_drafts) {
    EngineOptions options{.max_batch = 200, .max_context = 16, .schedule_drafts = schedule_drafts};
    if (schedule_drafts) options.round_ms = [](int, int rows) { return 100.0 + rows; };
    return Engine(make_group(1), *toy_target(), toy_drafter().get(), options)
        .stats()
        .graphs.captures;
  };
  EXPECT_LE(captures(true), 2 * captures(false) + 8);
}

TEST_P(ExactBatching, PreemptionAndSmallChunksChangeNothingWithAnyDrafter) {
  std::vector<Request> requests = mixed_requests(5);
  for (Request& request : requests) request.max_tokens = 40;
  for (const auto& drafter : {bundled_drafter(), reference_drafter("tiny-eagle3"),
                              open_drafter("ngram"), std::shared_ptr<Checkpoint>()}) {
    for (const int ranks : {1, 2}) {
      const auto expected = run(drafter.get(), {}, requests, ranks);
      const EngineOptions tight{.kv_tokens = 1, .reuse_prefixes = ranks == 2, .prefill_tokens = 7};
      EXPECT_EQ(run(drafter.get(), tight, requests, ranks), expected);
      EXPECT_GT(stats_.preemptions, 0);
    }
  }
}

TEST_P(ExactBatching, FailureWhileSlotsChangeLosesNothingAfterAReset) {
  std::vector<Request> requests(6, {{1, 2, 4}, 50, {1}, true});
  for (int i = 0; i < 6; ++i) requests[i].sampling.seed = i;
  const EngineOptions options{
      .dtype = DType::F32, .max_context = 64, .kv_tokens = 128, .prefill_tokens = 24};
  const auto driver = nice_mock(driver_);
  int launches_left = -1;
  ON_CALL(*driver, launch(Field(&StreamView::device, 1), testing::_))
      .WillByDefault([&](StreamView stream, const Launch& launch) {
        if (launches_left-- == 0) fail(ErrorCode::Device, "refused");
        driver_->launch(stream, launch);
      });
  Engine engine(std::make_shared<RankGroup>(driver, devices_for(2)), *toy_target(),
                toy_drafter().get(), options);
  const auto expected = generate(engine, requests);
  EXPECT_GT(engine.stats().preemptions, 0);
  int nth = 0;
  do {
    launches_left = nth++;
    EXPECT_EQ(generate(engine, requests, [&](const Error&) { engine.reset(); }), expected) << nth;
  } while (launches_left < 0 && !HasFailure());
  EXPECT_GT(nth, 50);
}

TEST_P(Batching, UnseededRequestsDifferAndTheReportedSeedsRepeatThem) {
  const auto make = [&](std::optional<std::uint64_t> seed) {
    return Engine(make_group(2), *toy_target(), toy_drafter().get(),
                  {.max_batch = 1, .max_context = 64, .reuse_prefixes = false, .seed = seed});
  };
  const Request unseeded{{1}, 30, {.temperature = 1}, true};
  Engine first = make({});
  const auto results = generate(first, {unseeded, unseeded});
  EXPECT_NE(results[0].tokens, results[1].tokens);
  Engine second = make({});
  EXPECT_NE(generate(second, {unseeded})[0].tokens, results[0].tokens);
  Request seeded = unseeded;
  seeded.sampling.seed = results[1].seed;
  EXPECT_EQ(generate(second, {seeded})[0], results[1]);
  Engine again = make(first.seed());
  EXPECT_EQ(generate(again, {unseeded, unseeded}), results);
}

TEST_P(Batching, ScheduledRequestsThatOverlapNeverShareASeed) {
  Engine engine(make_group(1), *toy_target(), toy_drafter().get(),
                {.max_context = 32, .schedule_drafts = true});
  const Request request{{1}, 8, {.temperature = 1, .seed = 42}, true};
  const auto results = generate(engine, {request, request, request});
  EXPECT_EQ(results[0].seed, 42);
  EXPECT_EQ((std::set{results[0].seed, results[1].seed, results[2].seed}.size()), 3);
  EXPECT_EQ(generate(engine, {request})[0].seed, 42);
}

TEST_P(Batching, OptionsThatWouldDoNothingAreRefused) {
  const auto starting = [&](const EngineOptions& options) {
    return once([&] { Engine(make_group(1), *toy_target(), nullptr, options); });
  };
  EXPECT_THAT(starting({.host_kv_tokens = 64}), fails_with(ErrorCode::InvalidInput, "kv offload"));
  EXPECT_THAT(starting({.reuse_prefixes = false, .memory = {.offload = {.kv_offload = true}}}),
              fails_with(ErrorCode::InvalidInput, "prefix reuse"));
}

TEST_P(Batching, EachRequestHasItsOwnStopTokens) {
  Engine engine(make_group(1), *toy_target(), toy_drafter().get(),
                {.max_batch = 1, .max_context = 64});
  Request request{{1}, 40, {.temperature = 1, .seed = 0}, true};
  std::vector<std::int32_t> expected = generate(engine, {request}).front().tokens;
  Request stopping = request;
  stopping.stop_tokens = {expected[20], expected[30]};
  const auto both = generate(engine, {stopping, request});
  EXPECT_EQ(both[1].tokens, expected);
  expected.erase(std::ranges::find_first_of(expected, stopping.stop_tokens) + 1, expected.end());
  EXPECT_EQ(both[0].tokens, expected);
  EXPECT_EQ(both[0].finish, Finish::StopToken);
  stopping.stop_tokens = {kToyVocabulary};
  EXPECT_THAT([&] { engine.submit(stopping); },
              fails_with(ErrorCode::InvalidInput, "stop token id 48"));
}

TEST_P(Batching, CancelEndsARequestAtAnyStepAndFreesItsBlocksOnTwoRanks) {
  Engine engine(make_group(2), *toy_target(), toy_drafter().get(),
                {.max_batch = 1, .max_context = 64, .prefill_tokens = 8});
  const Request request{std::vector<std::int32_t>(20, 1), 30, {1}, true};
  for (int steps = 0; steps < 6; ++steps) {
    const std::int64_t number = engine.submit(request);
    for (int i = 0; i < steps; ++i) engine.step();
    EXPECT_TRUE(engine.cancel(number));
    EXPECT_FALSE(engine.cancel(number));
    EXPECT_THAT(engine.step(), ElementsAre(testing::FieldsAre(number, testing::IsEmpty(),
                                                              testing::Eq(std::nullopt),
                                                              Finish::Cancelled, 0, testing::_)));
    EXPECT_TRUE(engine.idle());
    EXPECT_EQ(engine.kv_blocks().device.held, 0);
  }
  EXPECT_EQ(generate(engine, {request}).front().tokens.size(), 30);
}

TEST_P(Batching, StatisticsAgreeWithWhatWasReported) {
  const auto group = make_group(1);
  Engine engine(group, *bundled_target(), bundled_drafter().get(), {.max_context = 128});
  const std::vector<Request> requests = mixed_requests(7);
  driver_->clear();
  const std::vector<Generation> generations = generate(engine, requests);
  EngineStats expected{.verified = std::vector<std::uint64_t>(7),
                       .accepted = std::vector<std::uint64_t>(7)};
  for (int i = 0; i < 7; ++i) {
    expected.output_tokens += generations[i].tokens.size();
    expected.cached_tokens += generations[i].cached_tokens;
    expected.prefill_tokens += requests[i].prompt.size() - generations[i].cached_tokens;
    for (const Round& round : generations[i].rounds) {
      for (int k = 0; k < 7; ++k) ++expected.verified[k];
      for (int k = 0; k < round.accepted; ++k) ++expected.accepted[k];
    }
  }
  const EngineStats stats = engine.stats();
  const auto counts = [](const EngineStats& of) {
    return std::tie(of.output_tokens, of.cached_tokens, of.prefill_tokens, of.verified,
                    of.accepted);
  };
  EXPECT_EQ(counts(stats), counts(expected));
  EXPECT_EQ(stats.finished, 7);
  EXPECT_EQ(stats.graphs.rows, expected.prefill_tokens + 8 * expected.verified[0]);
  EXPECT_GT(stats.graphs.padding_rows, 0);
  EXPECT_NEAR(stats.graphs.hits, driver_->calls(CallKind::LaunchGraph).size(), 1)
      << "one may be unread";
  const auto positive = testing::Gt(0);
  EXPECT_THAT(stats.device_ms,
              testing::FieldsAre(positive, positive, positive, positive, positive));
  EXPECT_THAT(stats.host_ms, testing::FieldsAre(positive, positive));
  EXPECT_EQ(stats.memory, group->rank(0)->memory_use());
}

TEST_P(ExactBatching, CheckNamesARankThatDiedWhileIdle) {
  const auto model = make_cpu_driver(2);
  Engine engine(std::make_shared<RankGroup>(model, std::vector{0, 1}), *toy_target(), nullptr,
                {.max_context = 8});
  engine.check();
  model->kill(1);
  EXPECT_THAT([&] { engine.check(); },
              testing::Throws<Error>(testing::Property(&Error::culprit, 1)));
}

// A GPU takes 10,000 requests to the bundled pair, and the CPU model fewer to the toys.
void Batching::soak(int world_size, bool schedule_drafts) {
  const int total = on_gpu() ? 10'000 : 400;
  const int longest = on_gpu() ? 250 : 50;
  const auto target = on_gpu() ? bundled_target() : toy_target();
  const auto drafter = on_gpu() ? bundled_drafter() : toy_drafter();
  EngineOptions options{.max_batch = on_gpu() ? 64 : 16,
                        .max_context = 2 * longest,
                        .check_ranks = true,
                        .max_waiting = 48,
                        .prefill_tokens = longest * 4 / 5,
                        .schedule_drafts = schedule_drafts};
  options.kv_tokens = on_gpu() ? 6144 : 192;  // which is too few for a full batch
  // Without reuse, blocks must end up free rather than cached.
  options.reuse_prefixes = schedule_drafts;
  if (schedule_drafts) options.round_ms = [](int, int rows) { return 100.0 + rows; };
  const auto group = make_group(world_size);
  Engine engine(group, *target, drafter.get(), options);
  const TierCounts blocks = engine.kv_blocks().device;
  const EngineStats before = engine.stats();
  driver_->clear();

  std::mt19937 random(world_size);
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  std::map<std::int64_t, int> tokens_left;
  int submitted = 0;
  int ended = 0;
  while (ended < total) {
    while (submitted < total && engine.stats().waiting < options.max_waiting && below(3) > 0) {
      Request request{
          std::vector<std::int32_t>(1 + below(1 + below(longest))),
          1 + below(longest),
          {0.5F * static_cast<float>(below(3)), 20 * below(2), below(2) == 0 ? 1 : 0.9F, random()},
          below(2) == 0};
      for (int i = below(2) * 32; i < std::ssize(request.prompt); ++i)
        request.prompt[i] = below(kToyVocabulary);
      tokens_left[engine.submit(request)] = request.max_tokens;
      ++submitted;
    }
    if (below(8) == 0) engine.cancel(submitted - below(2 * options.max_batch));
    for (const Progress& progress : engine.step()) {
      const int left = tokens_left.at(progress.request) -= static_cast<int>(progress.tokens.size());
      if (progress.finish == Finish::NotYet) continue;
      ASSERT_THAT(progress.finish,
                  testing::AnyOf(Finish::Length, Finish::StopToken, Finish::Cancelled));
      ASSERT_TRUE(progress.finish == Finish::Length ? left == 0 : left >= 0);
      tokens_left.erase(progress.request);
      ++ended;
    }
    for (const CallKind kind : {CallKind::Allocate, CallKind::Free, CallKind::BeginCapture})
      ASSERT_THAT(driver_->calls(kind), testing::IsEmpty());
    driver_->clear();
  }

  const EngineStats after = engine.stats();
  const TierCounts left = engine.kv_blocks().device;
  EXPECT_TRUE(engine.idle());
  EXPECT_EQ(left.held, 0);
  EXPECT_EQ(left.free + (options.reuse_prefixes ? left.cached : 0), blocks.free + blocks.cached);
  EXPECT_EQ(after.memory, before.memory);
  EXPECT_EQ(after.graphs.captures, before.graphs.captures);
  EXPECT_EQ(after.graphs.eager_runs, 0);
  EXPECT_EQ(after.finished, total);
  EXPECT_GT(after.cancelled, total / 50);
  EXPECT_GT(after.preemptions, 0);
  EXPECT_EQ(after.verified.back() < after.verified.front(), schedule_drafts);
  RecordProperty("summary", concat(total, " requests, ", after.cancelled, " cancelled, ",
                                   after.preemptions, " preemptions, ", after.rounds, " rounds"));
}

TEST_P(Batching, Soak) { soak(1, false); }
TEST_P(Batching, SoakOnTwoRanks) { soak(2, false); }
TEST_P(Batching, SoakWithTheScheduler) { soak(1, true); }
TEST_P(Batching, SoakWithTheSchedulerOnTwoRanks) { soak(2, true); }

}  // namespace
}  // namespace draftgraph::test
