// The tiny drafters against the outputs of their reference code.
#include <algorithm>

#include "bench/row_plans.hpp"
#include "draft/draft_runner.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/testing.hpp"
#include "engine/target.hpp"
#include "sampling/distribution.hpp"
#include "support/matrices.hpp"
#include "support/models.hpp"

namespace draftgraph::test {
namespace {

class FullPrecision : public BackendTest {
 protected:
  // At one, two and four ranks.
  void expect_every_round_matches(const std::string& drafter);
};
DRAFTGRAPH_TEST_ON(FullPrecision, Backend::CpuModel);

void FullPrecision::expect_every_round_matches(const std::string& drafter) {
  const std::vector<ReferencePrompt> references = reference_prompts(drafter);
  std::vector<Request> requests;
  requests.reserve(references.size());
  for (const ReferencePrompt& one : references)
    requests.push_back({one.prompt, kReferenceTokens, {}, true});
  for (const int world_size : {1, 2, 4}) {
    Engine engine(make_group(world_size), *bundled_target(), reference_drafter(drafter).get(),
                  {.dtype = DType::F32, .round_after_last_token = true});
    const std::vector<Generation> generations = generate(engine, requests);
    for (std::size_t i = 0; i < references.size(); ++i) {
      SCOPED_TRACE(concat("prompt ", i, " on ", world_size, " ranks"));
      EXPECT_THAT(generations[i].tokens,
                  testing::ElementsAreArray(references[i].output.data(), kReferenceTokens));
      ASSERT_EQ(generations[i].rounds.size(), references[i].rounds.size());
      for (std::size_t j = 0; j < references[i].rounds.size(); ++j) {
        const Round& found = generations[i].rounds[j];
        const Round& expected = references[i].rounds[j].round;
        EXPECT_EQ(found.draft_ids, expected.draft_ids);
        EXPECT_EQ(found.accepted, expected.accepted);
        EXPECT_THAT(found.confidences,
                    testing::Pointwise(testing::FloatNear(1e-4F), expected.confidences));
      }
    }
  }
}

TEST_P(FullPrecision, DSparkMatches) { expect_every_round_matches("tiny-dspark"); }
TEST_P(FullPrecision, DFlashMatches) { expect_every_round_matches("tiny-dflash"); }
TEST_P(FullPrecision, EagleMatches) { expect_every_round_matches("tiny-eagle3"); }

// Feeds both models the reference's tokens, so that one flipped near-tie does not hide what
// follows.
class TeacherForcing {
 public:
  static constexpr float kMargin = 0.25F;
  static constexpr int kPrefillRows = 256;
  static constexpr int kContext = 512;

  TeacherForcing(Rank& rank, DType dtype, const Checkpoint& target, const Checkpoint& drafter)
      : rank_(rank),
        target_(WeightLoader(rank, target, dtype), read_target_config(target),
                {1, kContext, kContext}, kPrefillRows),
        drafter_(WeightLoader(rank, drafter, dtype), read_drafter_config(drafter, {}),
                 {.dtype = dtype, .slots = 1, .max_context = kContext, .target = &target}),
        drafts_(drafter_.spec().drafts),
        taps_{drafter_.spec().taps,
              Matrix::allocate(rank, dtype, kPrefillRows,
                               static_cast<int>(drafter_.spec().taps.size()) * 192)} {
    target_.kv().add(rank.stream(), 0, kContext);
  }

  void follow(const ReferencePrompt& reference) {
    std::vector<std::int32_t> text = reference.prompt;
    text.insert(text.end(), reference.output.begin(), reference.output.end());
    const int length = static_cast<int>(reference.prompt.size());
    const auto advance = [&](int start, int count, int rows) {
      const std::vector<int> predicted = run_target(text, {0, start, count}, rows);
      for (int next = std::max(start + 1, length); next <= start + count; ++next) {
        compare(predicted[next - start - 1], text[next], reference.margins[next - length]);
      }
    };
    drafter_.kv().release(rank_.stream(), 0);
    drafter_.kv().add(rank_.stream(), 0, kContext);
    advance(0, length, length <= 64 ? length : kPrefillRows);
    for (const ReferenceRound& one : reference.rounds) {
      check_drafts({0, one.position, text[one.position]}, one);
      advance(one.position, one.round.accepted + 1, drafts_ + 1);
    }
  }

  int compared() const { return compared_; }

 private:
  void compare(int token, int expected, float margin) {
    if (margin <= kMargin) return;
    ++compared_;
    EXPECT_EQ(token, expected) << "at margin " << margin;
  }

  // Runs and inserts a span of the text, and returns the argmax of each row.
  std::vector<int> run_target(const std::vector<std::int32_t>& text, const Span& span, int rows) {
    std::vector<std::int32_t> tokens(rows);
    std::copy_n(text.begin() + span.start, span.count, tokens.begin());
    const kernels::TokenRows input{rank_.allocate_copy(tokens),
                                   bench::upload_plan(rank_, {span}, rows)};
    const Buffer spans = rank_.allocate_copy(std::vector{span});
    const Buffer greedy = rank_.allocate_copy(std::vector<Sequence>(1));
    const Taps taps{taps_.layers, taps_.values.slice_rows(0, rows)};
    std::vector<Buffer>
        distributions;  // priming's stays too, as freeing it mid-step could deadlock
    run_step(rank_, [&](Recorder& recorder) {
      const kernels::Activations hidden = target_.forward(recorder, {.rows = input, .taps = taps});
      distributions.push_back(
          kernels::find_distribution(recorder, target_.workspace(),
                                     target_.logits(recorder, hidden, greedy, rows))
              .rows);
      drafter_.insert(recorder, {&taps.values, 1}, as_tap_rows(spans, 1, input.tokens, rows));
    });
    std::vector<int> best;
    for (const auto& row : download_all<kernels::RowDistribution>(rank_, distributions.back())) {
      best.push_back(kernels::token_of(row.summary.best));
    }
    return best;
  }

  void check_drafts(const Sequence& sequence, const ReferenceRound& expected) {
    const Buffer sequences = rank_.allocate_copy(std::vector{sequence});
    const Matrix chain{rank_.allocate_copy(expected.round.draft_ids), DType::I32, 1, drafts_,
                       drafts_};
    run_step(rank_,
             [&](Recorder& recorder) { drafter_.draft(recorder, as_batch(sequences, 1), chain); });
    const auto drafts = download_all<std::int32_t>(rank_, drafter_.outputs().tokens.buffer);
    for (int i = 0; i < drafts_; ++i)
      compare(drafts[i], expected.round.draft_ids[i], expected.draft_margins[i]);
    if (expected.round.confidences.empty()) return;
    EXPECT_THAT(download_matrix(rank_, drafter_.outputs().confidences),
                testing::Pointwise(testing::FloatNear(0.03F), expected.round.confidences));
  }

  Rank& rank_;
  Decoder target_;
  DraftRunner drafter_;
  int drafts_;
  Taps taps_;
  int compared_ = 0;
};

class HalfPrecision : public BackendTest {
 protected:
  void expect_clear_choices_match(const std::string& drafter, int world_size) {
    const std::vector<ReferencePrompt> references = reference_prompts(drafter);
    for (const DType dtype : {DType::BF16, DType::F16}) {
      make_group(world_size)->run([&](Rank& rank) {
        TeacherForcing forcing(rank, dtype, *bundled_target(), *reference_drafter(drafter));
        for (const ReferencePrompt& reference : references) forcing.follow(reference);
        EXPECT_GT(forcing.compared(), 1000);
      });
    }
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(HalfPrecision);

TEST_P(HalfPrecision, DSparkMatches) { expect_clear_choices_match("tiny-dspark", 1); }
TEST_P(HalfPrecision, DSparkMatchesOnTwoRanks) { expect_clear_choices_match("tiny-dspark", 2); }
TEST_P(HalfPrecision, DFlashMatches) { expect_clear_choices_match("tiny-dflash", 1); }
TEST_P(HalfPrecision, DFlashMatchesOnTwoRanks) { expect_clear_choices_match("tiny-dflash", 2); }
TEST_P(HalfPrecision, EagleMatches) { expect_clear_choices_match("tiny-eagle3", 1); }
TEST_P(HalfPrecision, EagleMatchesOnTwoRanks) { expect_clear_choices_match("tiny-eagle3", 2); }

}  // namespace
}  // namespace draftgraph::test
