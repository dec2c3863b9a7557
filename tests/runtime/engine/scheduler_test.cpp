// The scheduler alone, with no device: a pool that only counts, and outcomes that are made up.
#include "engine/scheduler.hpp"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/testing.hpp"
#include "engine/graph_sizes.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

constexpr int kDrafts = 3;

class CountingPool final : public SlotPool {
 public:
  explicit CountingPool(int blocks) : blocks_(blocks) {}

  int available_blocks() override {
    int left = blocks_;
    for (const auto& [slot, count] : held) left -= count;
    return left;
  }
  bool has_room(const Transcript& /*transcript*/, int blocks) override {
    return blocks <= available_blocks();
  }
  int add(const Transcript& transcript, SlotSize size) override {
    EXPECT_FALSE(held.contains(size.slot));
    positions[size.slot] = transcript.position();
    resize(std::array{size});
    return 0;
  }
  void resize(std::span<const SlotSize> sizes) override {
    for (const auto [slot, count] : sizes) held[slot] = count;
    EXPECT_GE(available_blocks(), 0);
  }
  void release(int slot, std::span<const std::int32_t> /*context*/) override {
    EXPECT_EQ(held.erase(slot), 1);
  }

  std::map<int, int> held;
  std::map<int, int> positions;  // as the device would have them

 private:
  int blocks_;
};

// Each token that it makes up is the token's own position.
class Rig {
 public:
  Rig(int blocks, const EngineOptions& options)
      : pool(blocks),
        scheduler(pool, options, {.drafts = kDrafts, .spare_positions = kDrafts}, {}),
        sizes_(options, kDrafts) {}

  // Prompts have nothing in common, unless they are given the same token.
  std::int64_t submit(int prompt, int max_tokens, std::optional<int> token = {}) {
    return scheduler.submit({std::vector(prompt, token.value_or(--unused_token_)), max_tokens});
  }

  // In words: a round's slots, and "3+8" for 8 positions from 3, with "!" if it draws a token.
  std::string start(int accepted = 0) {
    const std::optional<Job> job = scheduler.plan();
    if (!job) return "none";
    EXPECT_LE(job->entries.size() + job->chunks.size(), sizes_.batches().sizes().back());
    if (!job->chunks.empty()) {
      EXPECT_LE(job->rows + job->prompt_rows(), sizes_.passes().sizes().back());
      EXPECT_LE(job->rows + job->draws(), sizes_.scored_rows().sizes().back());
    }
    std::string text = job->entries.empty() ? "" : "round";
    std::vector<Outcome>& outcomes = results_.emplace_back();
    for (const auto [slot, end] : job->entries) {
      text += concat(" ", slot);
      int& position = pool.positions[slot];
      Outcome& outcome = outcomes.emplace_back();
      if (position >= end) continue;
      EXPECT_LT(position + kDrafts, pool.held.at(slot) * kBlockTokens);
      outcome.round =
          Round{{position + 1, position + 2, position + 3}, {0.5F, 0.5F, 0.5F}, accepted, kDrafts};
      outcome.token = position += accepted + 1;
    }
    for (const auto& [span, context, draws] : job->chunks) {
      text += concat(text.empty() ? "" : ", ", span.start, "+", span.count, draws ? "!" : "");
      if (draws) outcomes.push_back({.token = ++pool.positions[span.slot]});
    }
    return text;
  }

  void finish() {
    if (!results_.empty()) {
      scheduler.report(std::move(results_.front()));
      results_.pop_front();
    }
    for (const Progress& progress : scheduler.take_progress()) {
      EXPECT_FALSE(endings.contains(progress.request));
      std::ranges::copy(progress.tokens, std::back_inserter(tokens[progress.request]));
      if (progress.finish != Finish::NotYet) endings[progress.request] = progress.finish;
    }
    scheduler.release_slots();
  }

  std::vector<std::string> run(int jobs) {
    std::vector<std::string> texts;
    for (; jobs > 0; --jobs) {
      texts.push_back(start());
      finish();
    }
    return texts;
  }

  CountingPool pool;
  Scheduler scheduler;
  std::map<std::int64_t, std::vector<std::int32_t>> tokens;
  std::map<std::int64_t, Finish> endings;

 private:
  GraphSizes sizes_;
  std::deque<std::vector<Outcome>> results_;
  int unused_token_ = 0;
};

TEST(Scheduler, PromptsFillEachPass) {
  Rig rig(100, {.prefill_tokens = 16});
  for (const int prompt : {5, 6, 25, 4, 12}) rig.submit(prompt, 1);
  EXPECT_THAT(rig.run(5),
              ElementsAre("0+5!, 0+6!, 0+5", "5+16", "21+4!, 0+4!, 0+8", "8+4!", "none"));
}

TEST(Scheduler, PromptWaitsOneJobForPagesThatItCanShare) {
  const auto first_job = [](int first, int second, bool reuses) {
    Rig rig(100, {.reuse_prefixes = reuses});
    for (const int prompt : {first, second}) rig.submit(prompt, 1, 7);
    return rig.start();
  };
  EXPECT_EQ(first_job(128, 129, true), "0+128!");
  EXPECT_EQ(first_job(128, 129, false), "0+128!, 0+129!");
  EXPECT_EQ(first_job(127, 129, true), "0+127!, 0+129!") << "too few pages are completed";
  EXPECT_EQ(first_job(129, 128, true), "0+129!, 0+128!") << "a last token has to run";
}

TEST(Scheduler, ShortPromptsThatComeInPairsTakeOnePass) {
  Rig rig(1000, {.max_batch = 64});
  for (int i = 0; i < 64; ++i) rig.submit(20, 1, i / 2);
  rig.run(1);
  EXPECT_EQ(rig.endings.size(), 64);
}

TEST(Scheduler, RunningRequestsHaveARoundInEveryPassOfALongPrompt) {
  Rig rig(100, {.prefill_tokens = 16});
  rig.submit(20, 50);
  rig.submit(40, 50);
  EXPECT_THAT(rig.run(6), ElementsAre("0+16", "16+4!, 0+12", "round 0, 12+12", "round 0, 24+12",
                                      "round 0, 36+4!", "round 0 1"));
}

TEST(Scheduler, LargeRoundLeavesPromptsHalfOfThePass) {
  Rig rig(100, {.prefill_tokens = 16});
  for (const int prompt : {4, 4, 4, 4, 40}) rig.submit(prompt, 50);
  EXPECT_THAT(rig.run(2), ElementsAre("0+4!, 0+4!, 0+4!, 0+4!", "round 0 1 2 3, 0+8"));
}

TEST(Scheduler, FullRoundTakesTurnsToLeaveAPromptAPlace) {
  Rig rig(1000, {.max_batch = 300});
  for (int i = 0; i < 256; ++i) rig.submit(1, 50);
  rig.run(1);
  EXPECT_THAT(rig.run(1), ElementsAre(testing::EndsWith(" 254 255")));
  rig.submit(5, 50);
  EXPECT_THAT(rig.run(2), ElementsAre(testing::EndsWith(" 127, 0+5!"), testing::EndsWith(" 256")));
}

TEST(Scheduler, PromptsStartTogetherBesideARoundOfAnySize) {
  for (const int running : {1, 200, 226, 227, 255, 256, 257, 511}) {
    Rig rig(2000, {.max_batch = 600});
    for (int i = 0; i < running; ++i) rig.submit(1, 50);
    rig.run(4);
    for (int i = 0; i < 30; ++i) rig.submit(5, 1);
    rig.run(1);
    EXPECT_EQ(rig.endings.size(), 30) << running << " running";
  }
}

TEST(Scheduler, RoundLeavesNoPlacesForPromptsThatHaveNoSlot) {
  Rig rig(100, {.max_batch = 16});
  for (int i = 0; i < 15; ++i) rig.submit(1, 50);
  rig.run(1);
  for (int i = 0; i < 9; ++i) rig.submit(5, 50);
  EXPECT_THAT(rig.run(1), ElementsAre(testing::EndsWith(" 13 14, 0+5!")));
}

TEST(Scheduler, PromptsTakeTheRowsThatUnlikelyDraftsLeave) {
  Rig rig(100, {.prefill_tokens = 16});
  rig.scheduler.schedule_drafts(DraftBudget({{1, 1, 1}, {1, 4, 100}}));
  rig.submit(16, 50);
  rig.submit(60, 50);
  EXPECT_THAT(rig.run(4),
              ElementsAre("0+16!", "round 0, 0+12", "round 0, 12+12", "round 0, 24+15"));
}

TEST(Scheduler, RequestEndsWithItsLastTokenUnlessARoundIsAskedFor) {
  for (const bool asked : {false, true}) {
    Rig rig(100, {.round_after_last_token = asked});
    rig.submit(4, 1);
    EXPECT_THAT(rig.run(3), ElementsAre("0+4!", asked ? "round 0" : "none", "none"));
    EXPECT_THAT(rig.tokens[0], ElementsAre(4));
  }
}

TEST(Scheduler, PlansAheadUnlessEveryRequestMayHaveFinished) {
  Rig rig(100, {});
  rig.submit(4, 3);
  EXPECT_EQ(rig.start(), "0+4!");
  EXPECT_EQ(rig.start(), "round 0");
  rig.finish();
  EXPECT_EQ(rig.start(), "none");
  rig.submit(4, 50);
  EXPECT_EQ(rig.start(), "0+4!");
  EXPECT_EQ(rig.start(), "round 0 1");
}

TEST(Scheduler, NewestRequestIsPreemptedAndGoesOnWithoutDrawingAgain) {
  Rig rig(3, {});
  rig.submit(10, 13);
  rig.submit(10, 13);
  EXPECT_THAT(rig.run(4), ElementsAre("0+10!, 0+10!", "round 0 1", "round 0 1", "round 0 1"));
  EXPECT_THAT(rig.run(9), testing::Each("round 0"));
  EXPECT_EQ(rig.scheduler.preemptions(), 1);
  EXPECT_THAT(rig.run(2), ElementsAre("0+13", "round 0"));
  rig.run(8);
  EXPECT_TRUE(rig.scheduler.idle());
  EXPECT_EQ(rig.tokens[1], rig.tokens[0]);
}

TEST(Scheduler, FullQueueRefusesUntilARequestStartsOrLeaves) {
  Rig rig(100, {.max_batch = 1, .max_waiting = 2});
  const auto submit = [&] { rig.submit(4, 9); };
  submit();
  submit();
  EXPECT_THAT(submit, fails_with(ErrorCode::QueueFull, "max_waiting is 2"));
  rig.run(1);
  EXPECT_EQ(rig.submit(4, 9), 2);
  EXPECT_THAT(submit, fails_with(ErrorCode::QueueFull, "queue is full"));
  EXPECT_TRUE(rig.scheduler.cancel(1));
  EXPECT_FALSE(rig.scheduler.cancel(1));
  EXPECT_EQ(rig.submit(4, 9), 3);
}

TEST(Scheduler, RewindKeepsWhatWasReportedAndRequeuesAnUnreadPrompt) {
  Rig rig(100, {});
  rig.submit(4, 9);
  rig.run(2);
  rig.submit(6, 9);
  rig.start();
  rig.start();
  const std::vector<KeptSlot> kept = rig.scheduler.rewind();
  ASSERT_EQ(kept.size(), 1);
  EXPECT_THAT(kept[0].sequence, FieldsAre(0, 5, 5, 2, testing::_));
  EXPECT_EQ(rig.scheduler.waiting(), 1);
  EXPECT_EQ(rig.scheduler.unread_jobs(), 0);
}

TEST(Scheduler, AnyTrafficEndsEachRequestOnceWithItsTokensInOrder) {
  std::uint64_t preemptions = 0;
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int count) { return static_cast<int>(random() % count); };
    Rig rig(pages_for(120 + kDrafts) + below(seed % 2 == 0 ? 12 : 400),
            {.max_batch = 1 + below(12), .prefill_tokens = 1 + below(70)});
    std::vector<std::pair<int, int>> sizes;
    for (int step = 0; sizes.size() < 60 || !rig.scheduler.idle(); ++step) {
      ASSERT_LT(step, 100'000);
      while (sizes.size() < 60 && below(3) == 0) {
        const auto [prompt, max_tokens] = sizes.emplace_back(1 + below(60), 1 + below(60));
        rig.submit(prompt, max_tokens);
      }
      if (below(12) == 0) rig.scheduler.cancel(below(60));
      while (rig.scheduler.unread_jobs() < kMostUnreadJobs &&
             rig.start(below(kDrafts + 1)) != "none") {
      }
      rig.finish();
    }
    for (int i = 0; i < 60; ++i) {
      std::vector<std::int32_t> expected(sizes[i].second);
      std::iota(expected.begin(), expected.end(), sizes[i].first);
      if (rig.endings.at(i) == Finish::Cancelled) expected.resize(rig.tokens[i].size());
      EXPECT_EQ(rig.tokens[i], expected);
    }
    EXPECT_THAT(rig.pool.held, testing::IsEmpty());
    preemptions += rig.scheduler.preemptions();
  }
  EXPECT_GT(preemptions, 100);
}

class Budget : public testing::Test {
 protected:
  // Two requests of three drafts, with a graph for each count of rows from 2 to 8.
  static DraftBudget with_costs(const std::vector<double>& ms) {
    std::vector<RoundCost> costs{{1, 4, 1}};
    for (int i = 0; i < std::ssize(ms); ++i) costs.push_back({2, 2 + i, ms[i]});
    DraftBudget budget(costs);
    budget.note(0, 0, std::array{0.9F, 0.9F, 0.5F});  // survivals 0.9, 0.81 and 0.405
    budget.note(0, 1, std::array{0.5F, 0.2F, 1.0F});  // 0.5, 0.1 and 0.1
    return budget;
  }
  static constexpr std::array<std::int64_t, 2> kBoth{0, 1};
  const std::vector<double> linear_{10, 11, 12, 13, 14, 15, 16};
};

TEST_F(Budget, AddsDraftsBySurvivalWhileTheRateRises) {
  EXPECT_EQ(with_costs(linear_).choose_rows(2, kBoth), 6);
  EXPECT_EQ(with_costs({1, 1, 1, 1, 1, 1, 1}).choose_rows(2, kBoth), 8);
  EXPECT_EQ(with_costs({1, 2, 3, 4, 5, 6, 7}).choose_rows(2, kBoth), 2);
}

TEST_F(Budget, StopsAtTheFirstThatDoesNotPayThoughALaterWould) {
  EXPECT_EQ(with_costs({10, 10, 13, 13, 13, 13, 13}).choose_rows(2, kBoth), 3);
}

TEST_F(Budget, ReadsOnlyTheRoundTwoBefore) {
  DraftBudget budget = with_costs(linear_);
  for (const std::int64_t request : kBoth) budget.note(1, request, std::array{0.0F, NAN, 0.0F});
  EXPECT_EQ(budget.choose_rows(1, kBoth), 8) << "it knows nothing";
  EXPECT_EQ(budget.choose_rows(2, kBoth), 6);
  EXPECT_EQ(budget.choose_rows(3, kBoth), 2);
  EXPECT_EQ(budget.choose_rows(4, kBoth), 8);
}

TEST_F(Budget, NewcomersCountAsTheAverage) {
  // 0.7, 0.455 and 0.2525 each.
  EXPECT_EQ(with_costs(linear_).choose_rows(2, std::array<std::int64_t, 2>{7, 8}), 6);
  EXPECT_EQ(with_costs(linear_).choose_rows(2, std::array<std::int64_t, 1>{7}), 4);
}

}  // namespace
}  // namespace draftgraph::test
