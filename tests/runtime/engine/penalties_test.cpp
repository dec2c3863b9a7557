// tests/tools/models/test_penalties.py holds these to transformers.
#include <set>

#include "core/sequence.hpp"
#include "draftgraph/verifier.hpp"
#include "support/chi_square.hpp"
#include "support/models.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;

constexpr int kVocabulary = 10;
constexpr float kRepetition = 1.6F;
constexpr float kPresence = 0.4F;
constexpr float kFrequency = 0.7F;

// The definition, on a whole text whose first `prompt` tokens are the prompt.
std::vector<double> penalised(const std::vector<float>& logits, const std::vector<int>& text,
                              int prompt) {
  std::vector<double> scores(logits.begin(), logits.end());
  for (int token = 0; token < std::ssize(scores); ++token) {
    double& score = scores[token];
    if (std::ranges::count(text, token) > 0) score *= score < 0 ? kRepetition : 1 / kRepetition;
    const auto in_output =
        static_cast<double>(std::count(text.begin() + prompt, text.end(), token));
    score -= kFrequency * in_output + (in_output > 0 ? kPresence : 0);
  }
  return scores;
}

std::vector<double> softmax(std::vector<double> scores) {
  for (double& score : scores) score = std::exp(score);
  const double total = std::reduce(scores.begin(), scores.end());
  for (double& score : scores) score /= total;
  return scores;
}

// A verifier whose logits are the same in every row.
class PenalisedServer {
 public:
  PenalisedServer(const std::shared_ptr<Rank>& rank, const std::vector<float>& row, int requests,
                  int drafts)
      : rank_(*rank), verifier_(rank, {static_cast<int>(row.size()), drafts, requests}) {
    verifier_.prime(rank_.stream());
    for (int i = 0; i < requests * (drafts + 1); ++i)
      values_.insert(values_.end(), row.begin(), row.end());
    logits_ = upload_matrix(rank_, DType::F32, static_cast<int>(row.size()), values_);
    repetition.assign(requests, kRepetition);
  }

  // Every slot has the same history.
  void verify(const std::vector<Sequence>& requests, const std::vector<int>& history, int prompt,
              const Proposal& proposal) {
    const int count = static_cast<int>(requests.size());
    const auto each = [&](DType dtype, float value) {
      return upload_matrix(rank_, dtype, 1, std::vector(count, value));
    };
    Batch batch = as_batch(rank_.allocate_copy(requests), count);
    batch.repetition_penalties = upload_matrix(rank_, DType::F32, 1, repetition);
    batch.presence_penalties = each(DType::F32, kPresence);
    batch.frequency_penalties = each(DType::F32, kFrequency);
    batch.prompt_lengths = each(DType::I32, static_cast<float>(prompt));
    batch.history = {rank_.allocate_copy(history), DType::I32, 64, static_cast<int>(history.size()),
                     0};
    rank_.barrier();
    Recorder recorder(rank_);
    verifier_.verify(recorder, batch, logits_, proposal);
    EXPECT_EQ(download_matrix(rank_, logits_), values_) << "the caller's logits have changed";
    rank_.barrier();
  }

  std::vector<float> tokens() { return download_matrix(rank_, verifier_.outputs().tokens); }
  std::vector<float> faults() { return download_matrix(rank_, verifier_.outputs().faults); }

  std::vector<float> repetition;

 private:
  Rank& rank_;
  Verifier verifier_;
  std::vector<float> values_;
  Matrix logits_;
};

class Penalties : public BackendTest {
 protected:
  static std::vector<Request> penalised_requests(int count) {
    std::vector<Request> requests = mixed_requests(count);
    for (int i = 0; i < count; ++i) {
      requests[i].max_tokens = 40;
      if (i % 4 != 3) requests[i].sampling.frequency_penalty = 0.3F * static_cast<float>(i % 3 - 1);
      if (i % 2 == 0) requests[i].sampling.repetition_penalty = 1.3F;
      if (i % 4 == 1) requests[i].sampling.presence_penalty = 1;
    }
    return requests;
  }

  std::vector<std::vector<std::int32_t>> tokens_of(int ranks, const Checkpoint* drafter,
                                                   EngineOptions options,
                                                   const std::vector<Request>& requests) {
    options.dtype = DType::F32;
    options.max_context = 160;
    Engine engine(make_group(ranks), *bundled_target(), drafter, options);
    std::vector<std::vector<std::int32_t>> tokens;
    for (const Generation& one : generate(engine, requests)) tokens.push_back(one.tokens);
    preemptions_ = engine.stats().preemptions;
    return tokens;
  }

  std::uint64_t preemptions_ = 0;
};
DRAFTGRAPH_TEST_EVERYWHERE(Penalties);

using ExactPenalties = Penalties;
DRAFTGRAPH_TEST_ON(ExactPenalties, Backend::CpuModel);

// The history is longer than the kernel's lanes, and the vocabulary than its tiles.
TEST_P(Penalties, EveryRowOfAGreedyVerificationCountsTheDraftsBeforeIt) {
  constexpr int kDrafts = 12;
  constexpr int kPrompt = 3000;
  std::vector<float> row = random_floats(5003, -3, 1, 1);
  for (const int favourite : {7, 2501, 5002})
    row[favourite] = 9 + static_cast<float>(favourite % 3);
  std::vector<int> text(kPrompt + 2000);
  for (int i = 0; i < std::ssize(text); ++i) text[i] = 8 + i * 37 % 2400;
  text[5] = text.back() = 5002;
  const std::vector<int> history = text;
  std::vector<float> expected;
  for (int i = 0; i <= kDrafts; ++i) {
    const std::vector<double> scores = penalised(row, text, kPrompt);
    text.push_back(static_cast<int>(std::ranges::max_element(scores) - scores.begin()));
    expected.push_back(static_cast<float>(text.back()));
  }
  ASSERT_EQ(std::set(expected.begin(), expected.end()).size(), 3);
  for (const int world_size : {1, 2}) {
    const auto group = make_group(world_size);
    group->run([&](Rank& rank) {
      PenalisedServer server(group->rank(rank.index()), row, 1, kDrafts);
      const Matrix drafts =
          upload_matrix(rank, DType::I32, kDrafts, {expected.begin(), expected.end() - 1});
      server.verify({{5, static_cast<int>(history.size()) - 1, history.back()}}, history, kPrompt,
                    {drafts});
      EXPECT_EQ(server.tokens(), expected);
      rank.barrier();
    });
  }
}

// The drafts are the likeliest token twice, so the second and third rows' histories matter most.
TEST_P(Penalties, SampledTokensHaveThePenalisedDistributionAtEveryRowOnTwoRanks) {
  constexpr int kBatch = 64;
  const std::vector<float> row{0.3F, -0.6F, 1, 0, -0.2F, 0.8F, -1, 0.5F, 0.1F, 2.5F};
  const std::vector<int> history{1, 2, 2, 5, 6, 5};
  const auto group = make_group(2);
  group->run([&](Rank& rank) {
    PenalisedServer server(group->rank(rank.index()), row, kBatch, 2);
    const Matrix drafts = upload_matrix(rank, DType::I32, 2, std::vector<float>(2UL * kBatch, 9));
    std::vector counts(3, std::vector<int>(kVocabulary));
    for (std::uint32_t round = 0; round < 150; ++round) {
      std::vector<Sequence> requests(kBatch);
      for (int i = 0; i < kBatch; ++i)
        requests[i] = {i, 5, 5, round, {.temperature = 1, .seed = static_cast<std::uint64_t>(i)}};
      server.verify(requests, history, 3, {drafts});
      const std::vector<float> tokens = server.tokens();
      for (std::size_t i = 0; i < tokens.size(); ++i) {
        if (tokens[i] >= 0) ++counts[i % 3].at(static_cast<int>(tokens[i]));
      }
    }
    std::vector<int> text = history;
    for (const std::vector<int>& seen : counts) {
      EXPECT_LT(misfit(seen, softmax(penalised(row, text, 3))), kChiSquareLimit);
      text.push_back(9);
      EXPECT_GT(misfit(seen, softmax(penalised(row, text, 3))), kChiSquareLimit) << "no power";
    }
    rank.barrier();
  });
}

TEST_P(Penalties, APenaltyOrAHistoryThatDoesNotFitFaultsItsRequestAlone) {
  const auto group = make_group(1);
  PenalisedServer server(group->rank(0), std::vector<float>(kVocabulary), 9, 0);
  server.repetition[1] = NAN;
  server.repetition[2] = 0;
  // Then: past the history's columns, past its rows, before the prompt's end, at a bad token, and
  // with an anchor that the history lacks.
  server.verify({{0, 2, 3},
                 {1, 2, 3},
                 {2, 2, 3},
                 {3, 4},
                 {64, 2, 3},
                 {5, 0, 1},
                 {6, 3, kVocabulary},
                 {7, 2, 4},
                 {kPaddingSlot, 99}},
                {1, 2, 3, kVocabulary}, 2, {});
  constexpr int kFault = static_cast<int>(DraftFault::Sampling);
  EXPECT_THAT(server.faults(),
              ElementsAre(0, kFault, kFault, kFault, kFault, kFault, kFault, kFault, 0));
}

// With penalties this strong no token comes twice, whatever the rounding.
TEST_P(Penalties, AnEngineCountsEveryTokenThroughPreemptionsAndRaggedRoundsOnTwoRanks) {
  std::vector<Request> requests(6, {{1, 2}, 40, {.temperature = 1, .presence_penalty = 100}, true});
  requests[2].sampling.presence_penalty = 0;
  Engine engine(make_group(2), *toy_target(), toy_drafter().get(),
                {.max_context = 48,
                 .kv_tokens = 128,
                 .schedule_drafts = true,
                 .round_ms = [](int /*batch*/, int rows) { return 20.0 + rows; }});
  const std::vector<Generation> results = generate(engine, requests);
  for (int i = 0; i < 6; ++i) {
    const std::set distinct(results[i].tokens.begin(), results[i].tokens.end());
    EXPECT_EQ(distinct.size() == 40, i != 2) << i;
  }
  EXPECT_GT(engine.stats().preemptions, 0);
}

TEST_P(Penalties, DraftingLeavesThePenalisedDistributionAloneOnTwoRanks) {
  const auto count_tokens = [&](const Checkpoint* drafter, float frequency, std::uint64_t seed) {
    Engine engine(make_group(2), *toy_target(), drafter,
                  {.max_batch = 64, .max_context = 16, .seed = seed});
    const Sampling sampling{
        .temperature = 0.8F, .repetition_penalty = 1.5F, .frequency_penalty = frequency};
    std::vector<int> by_distinct_tokens(6);
    for (const Generation& one :
         generate(engine, std::vector(2000, Request{{1, 2}, 5, sampling, true})))
      ++by_distinct_tokens[std::set(one.tokens.begin(), one.tokens.end()).size()];
    return by_distinct_tokens;
  };
  // A reward for repeats makes each row depend strongly on the drafts before it.
  const std::vector<int> plain = count_tokens(nullptr, -2, 1);
  EXPECT_LT(misfit(count_tokens(toy_drafter().get(), -2, 2), plain), kChiSquareLimit);
  EXPECT_GT(misfit(count_tokens(nullptr, -1.5F, 3), plain), kChiSquareLimit) << "no power";
}

TEST_P(Penalties, AnEngineLaunchesNothingMoreForThemInARound) {
  Engine engine(make_group(1), *toy_target(), toy_drafter().get(),
                {.max_context = 32, .use_graphs = false});
  driver_->clear();
  generate(engine, {{{1, 2}, 8}});
  EXPECT_THAT(
      driver_->calls(CallKind::Launch),
      testing::Each(testing::Field(&Call::name, testing::Not(testing::HasSubstr("count")))));
}

TEST_P(ExactPenalties, GreedyTokensDoNotDependOnTheDrafterTheRanksOrTheSchedule) {
  std::vector<Request> requests = penalised_requests(6);
  for (Request& request : requests) request.sampling.temperature = 0;
  const auto expected = tokens_of(1, nullptr, {}, requests);
  EXPECT_EQ(tokens_of(2, bundled_drafter().get(), {.max_batch = 4, .kv_tokens = 176}, requests),
            expected);
  EXPECT_GT(preemptions_, 0);
  EXPECT_EQ(
      tokens_of(1, bundled_drafter().get(),
                {.schedule_drafts = true, .round_ms = [](int, int rows) { return 30.0 + rows; }},
                requests),
      expected);
}

TEST_P(ExactPenalties, AResetTakesBackWhatUnreportedRoundsHaveCounted) {
  const std::vector<Request> requests = penalised_requests(3);
  Engine engine(make_group(1), *bundled_target(), bundled_drafter().get(),
                {.dtype = DType::F32, .max_context = 160, .reuse_prefixes = false});
  const std::vector<Generation> expected = generate(engine, requests);
  int steps = 0;
  const auto now_and_then = [&] {
    if (++steps % 6 == 0) engine.reset();
  };
  EXPECT_EQ(generate(engine, requests, {}, now_and_then), expected);
}

}  // namespace
}  // namespace draftgraph::test
