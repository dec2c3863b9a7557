// The engine with the confidence scheduler, which verifies some drafts and not others.
#include "draftgraph/testing.hpp"
#include "support/chi_square.hpp"
#include "support/models.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::test {
namespace {

// At these costs some drafts are worth their rows, and not all.
EngineOptions scheduled(EngineOptions options) {
  options.schedule_drafts = true;
  options.round_ms = [](int batch, int rows) { return 4.0 * batch + rows; };
  return options;
}

class Confidence : public BackendTest {
 protected:
  // How badly the second, third and fourth tokens fit those of the target alone, at worst.
  double worst_misfit(const std::shared_ptr<RankGroup>& group) {
    const EngineOptions options{.max_batch = 64, .max_context = 16, .max_waiting = kRequests};
    Engine plain(make_group(1), *toy_target(), nullptr, options);
    Engine engine(group, *toy_target(), opinionated_toy_drafter().get(), scheduled(options));
    const auto expected = count_tokens(plain, 1'000'000);
    const auto found = count_tokens(engine, 0);
    const EngineStats stats = engine.stats();
    const auto verified =
        static_cast<double>(stats.verified[0] + stats.verified[1] + stats.verified[2]);
    const auto drafted =
        3 * (static_cast<double>(stats.graphs.rows - stats.prefill_tokens) - verified);
    EXPECT_THAT(verified / drafted, testing::AllOf(testing::Gt(0.1), testing::Lt(0.7)));
    double worst = -HUGE_VAL;
    for (int i = 1; i < kTokens; ++i) worst = std::max(worst, misfit(found[i], expected[i]));
    return worst;
  }

  void expect_clear_choices_match(int world_size, int batch) {
    const std::vector<ReferencePrompt> references = reference_prompts();
    std::vector<Request> requests;
    std::vector<std::vector<std::int32_t>> expected;
    for (int i = 0; i < 3 * batch; ++i) {  // each goes from some point up to the next near-tie
      const ReferencePrompt& reference = references[i % references.size()];
      int first = 5 * i % 48;
      while (reference.margins[first] <= 0.25F) ++first;
      int end = first;
      while (end < std::min(first + 16, kReferenceTokens) && reference.margins[end] > 0.25F) ++end;
      Request& request = requests.emplace_back(Request{reference.prompt, end - first, {}, true});
      request.prompt.insert(request.prompt.end(), reference.output.begin(),
                            reference.output.begin() + first);
      expected.emplace_back(reference.output.begin() + first, reference.output.begin() + end);
    }
    Engine engine(make_group(world_size), *bundled_target(), bundled_drafter().get(),
                  scheduled({.max_batch = batch, .max_context = 512, .check_ranks = true}));
    const std::vector<Generation> found = generate(engine, requests);
    for (std::size_t i = 0; i < found.size(); ++i) EXPECT_EQ(found[i].tokens, expected[i]) << i;
    EXPECT_LT(engine.stats().verified.back(), engine.stats().verified.front());
  }

 private:
  static constexpr int kRequests = 24'000;  // looking ahead biases a token only slightly
  static constexpr int kTokens = 4;

  static std::vector<std::vector<int>> count_tokens(Engine& engine, int first_seed) {
    std::vector<Request> requests(kRequests, {{1, 2}, kTokens, {0.8F, 0, 0.95F}, true});
    for (Request& request : requests) request.sampling.seed = first_seed++;
    std::vector counts(kTokens, std::vector<int>(kToyVocabulary));
    for (const Generation& generation : generate(engine, requests)) {
      for (int i = 0; i < kTokens; ++i) ++counts[i][generation.tokens.at(i)];
    }
    return counts;
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Confidence);

using ExactConfidence = Confidence;
DRAFTGRAPH_TEST_ON(ExactConfidence, Backend::CpuModel);

TEST_P(Confidence, SchedulerKeepsTheTargetsDistributionOnTwoRanks) {
  EXPECT_LT(worst_misfit(make_group(2)), kChiSquareLimit);
}

// It judges each draft by the confidence of the next, which the draft's own token has shaped.
TEST_P(ExactConfidence, SchedulerThatLooksAheadDoesNot) {
  const auto driver = nice_mock(driver_);
  ON_CALL(*driver, launch(testing::_, testing::Field(&Launch::name, "claim_rows")))
      .WillByDefault([&](StreamView stream, Launch launch) {
        const Buffer& confidences = launch.accesses.front().buffer;
        const std::span values(confidences.data<float>(), confidences.size() / sizeof(float));
        launch.cpu.insert(launch.cpu.begin(), Compute{[values] {
                            for (auto row = values.begin(); row != values.end(); row += 3)
                              std::shift_left(row, row + 3, 1);
                          }});
        driver_->launch(stream, launch);
      });
  EXPECT_GT(worst_misfit(std::make_shared<RankGroup>(driver, devices_for(1))), kChiSquareLimit);
}

TEST_P(ExactConfidence, GreedyOutputIsTheSameWithTheSchedulerAndWithPreemption) {
  const std::vector<ReferencePrompt> references = reference_prompts();
  std::vector<Request> requests;
  requests.reserve(64);
  for (int i = 0; i < 64; ++i) requests.push_back({references[i % 6].prompt, 24 + i % 5, {}, true});
  for (const int kv_tokens : {8192, 768}) {
    Engine engine(
        make_group(1), *bundled_target(), bundled_drafter().get(),
        scheduled(
            {.dtype = DType::F32, .max_batch = 64, .max_context = 144, .kv_tokens = kv_tokens}));
    const std::vector<Generation> found = generate(engine, requests);
    for (int i = 0; i < 64; ++i) {
      EXPECT_THAT(found[i].tokens,
                  testing::ElementsAreArray(references[i % 6].output.data(), 24 + i % 5));
      for (const Round& round : found[i].rounds) EXPECT_LE(round.accepted, round.verified);
    }
    EXPECT_LT(engine.stats().verified.back(), engine.stats().verified.front() / 2);
    EXPECT_EQ(engine.stats().preemptions > 0, kv_tokens == 768);
  }
}

// On a GPU, the larger batch's rows outgrow a pipeline, and its requests a round.
TEST_P(Confidence, ClearChoicesMatchTheReference) {
  expect_clear_choices_match(1, on_gpu() ? 300 : 8);
}
TEST_P(Confidence, ClearChoicesMatchTheReferenceOnTwoRanks) { expect_clear_choices_match(2, 8); }

TEST_P(Confidence, StartUpTimesEveryGraphAndLeavesNoTraceOnTwoRanks) {
  const auto group = make_group(2);
  for (const int kv_tokens : {1, 4096}) {
    EngineOptions options{.max_batch = 12, .max_context = 40, .kv_tokens = kv_tokens};
    Engine plain(group, *toy_target(), toy_drafter().get(), options);
    options.schedule_drafts = true;
    Engine engine(group, *toy_target(), toy_drafter().get(), options);
    std::vector<int> rows;
    for (const RoundCost& cost : engine.round_costs()) {
      EXPECT_THAT(cost.ms, testing::AllOf(testing::Gt(1e-3), testing::Lt(1e5)));
      if (cost.batch == 12) rows.push_back(cost.rows);
    }
    EXPECT_THAT(rows, testing::ElementsAre(16, 24, 32, 40, 48));
    EXPECT_EQ(engine.kv_blocks(), plain.kv_blocks());
    EXPECT_EQ(engine.stats().rounds, 0);
    const std::vector<Request> alone{{{1, 2}, 30, {.temperature = 1, .seed = 0}, true}};
    EXPECT_EQ(generate(engine, alone), generate(plain, alone));
  }
}

TEST_P(ExactConfidence, NeedsAConfidenceHeadAndSoundCosts) {
  const auto start = [&](const std::shared_ptr<Checkpoint>& drafter, const EngineOptions& options) {
    return [=, this] { Engine(make_group(2), *toy_target(), drafter.get(), options); };
  };
  EngineOptions options = scheduled({.max_context = 8});
  EXPECT_THAT(start(nullptr, options), fails_with(ErrorCode::InvalidInput, "there is no drafter"));
  EXPECT_THAT(start(open_drafter("ngram"), options),
              fails_with(ErrorCode::InvalidInput, "has none"));
  options.round_ms = [](int, int) { return NAN; };
  EXPECT_THAT(start(toy_drafter(), options),
              fails_with(ErrorCode::InvalidInput, "round_ms must be"));
}

}  // namespace
}  // namespace draftgraph::test
