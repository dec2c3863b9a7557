#include "kernels/reference/verify.hpp"
#include "draftgraph/internal/fail.hpp"
#include "kernels/parity.hpp"
#include "kernels/proposer.hpp"
#include "rows/elementwise.hpp"
#include "rows/token_rows.hpp"
#include "sampling/commit.hpp"

namespace draftgraph::test {
namespace {

constexpr int kDrafts = 4;

class Verify : public Parity {
 protected:
  // The drafter's logits are a blurred copy of the target's, so that some drafts stand and some
  // fall.
  static kernels::ShardedLogits blurred(Rig& rig, const kernels::ShardedLogits& target) {
    const std::ptrdiff_t columns = target.values.columns;
    const std::vector<float> sharp = download_matrix(rig.rank, target.values);
    std::vector<float> values =
        random_floats(target.batch() * kDrafts * target.values.columns, 0, 0.5F, rig.rank.index());
    for (std::ptrdiff_t i = 0; i < std::ssize(values); ++i)
      values[i] += sharp[i + i / (kDrafts * columns) * columns];
    kernels::ShardedLogits draft = target;
    draft.values = upload_matrix(rig.rank, DType::F32, target.values.columns, values);
    draft.rows_each = kDrafts;
    return draft;
  }

  static Case round(Rig& rig, int batch, bool sparse) {
    Rank& rank = rig.rank;
    const kernels::ShardedLogits target = rig.logits(mixed_sequences(batch), kDrafts + 1);
    const Proposer proposer(rig, {blurred(rig, target)}, sparse);
    const Buffer verdicts = rank.allocate(batch * sizeof(kernels::Verdict));
    constexpr int kFields = sizeof(kernels::Verdict) / sizeof(std::int32_t);
    const int rows = target.values.rows;
    const reference::Judgement out{
        rig.output("floors", DType::F32, rows, 1), rig.output("normalisers", DType::F32, rows, 1),
        rig.watch("verdicts", {verdicts, DType::I32, batch, kFields, kFields})};
    const Step step = [=, &rig](Recorder& recorder) {
      using kernels::RowDistribution;
      proposer.propose(recorder, rig.workspace);
      const auto distribution = kernels::find_distribution(recorder, rig.workspace, target);
      kernels::judge_drafts(recorder, rig.workspace, distribution, proposer.proposal, verdicts);
      kernels::draw_next_token(recorder, rig.workspace, distribution, proposer.proposal, verdicts);
      const auto keep = [&](std::size_t offset, const Matrix& copy) {
        kernels::copy_values(
            recorder, member_of<RowDistribution>(distribution.rows, rows, offset, DType::F32),
            copy);
      };
      keep(offsetof(RowDistribution, floor), out.floors);
      keep(offsetof(RowDistribution, summary.sum), out.normalisers);
    };
    return {step, [=](reference::Reference& reference) {
              proposer.expect(reference);
              verify(reference, target, proposer.proposal, out);
            }};
  }

  void expect_rounds_match(int world_size) {
    for (const Shape& shape : shapes()) {
      for (const int batch : {1, shape.is_published() ? 10 : 64}) {
        for (const bool sparse : {false, true}) {
          SCOPED_TRACE(concat("batch ", batch, sparse ? ", top 32" : ", dense"));
          expect_matches_reference(shape, world_size,
                                   [&](Rig& rig) { return round(rig, batch, sparse); });
        }
      }
    }
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Verify);

TEST_P(Verify, Verdicts) { expect_rounds_match(1); }
TEST_P(Verify, VerdictsOnTwoRanks) { expect_rounds_match(2); }

// The search lists the logits that could be kept, unless they are too many. Here they are, since
// thousands tie; or the best all lie together, so that the other parts' best say little.
TEST_P(Verify, FloorsAmongTiesAndClusters) {
  constexpr int kTokens = 40'000;
  const std::vector<SeededSampling> kinds{{1, 20, 0.95F}, {1, 5}, {1, 0, 0.3F}, {2, 9000, 0.9F}};
  make_group(1)->run([&](Rank& rank) {
    Rig rig(rank, {"", DType::BF16, 8, 0, 0, 0, 0, kTokens, 0}, 8);
    std::vector<float> values;
    std::vector<Sequence> sequences;
    for (const bool ties : {true, false}) {
      for (const SeededSampling& kind : kinds) {
        sequences.push_back({.slot = 0, .sampling = kind});
        for (int token = 0; token < kTokens; ++token) {
          const float cluster = token < 30 ? static_cast<float>(60 - token) : -5;
          values.push_back(ties ? static_cast<float>(token % 2 * 40) : cluster);
        }
      }
    }
    kernels::ShardedLogits logits = rig.logits(sequences, 1);
    logits.values = upload_matrix(rank, DType::F32, kTokens, values);
    Buffer rows;
    run_step(rank, [&](Recorder& recorder) {
      rows = kernels::find_distribution(recorder, rig.workspace, logits).rows;
    });
    std::vector<float> floors;
    for (const auto& row : download_all<kernels::RowDistribution>(rank, rows))
      floors.push_back(row.floor);
    EXPECT_THAT(floors, testing::ElementsAre(40, 40, 40, 40, 58, 56, 60, 56));
  });
}

TEST_P(Verify, BookkeepingAdvancesRealSequencesAndNotPadding) {
  using testing::ElementsAre;
  using testing::FieldsAre;
  const auto group = make_group(1);
  Rank& rank = *group->rank(0);
  const Buffer states = rank.allocate_copy(std::vector<Sequence>{{0, 10, 100, 1}, {1, 20, 200, 2}});
  const Buffer slots = rank.allocate_copy(std::vector<std::int32_t>{1, kPaddingSlot});
  const kernels::RoundRecord done{
      rank.allocate_copy(std::vector<kernels::Verdict>{{1, 55}, {2, 66}}),
      upload_matrix(rank, DType::I32, 2, {7, 8, 9, 9})};
  const kernels::RoundRecord report{rank.allocate(2 * sizeof(kernels::Verdict), MemoryKind::Pinned),
                                    Matrix::allocate(rank, DType::I32, 2, 2, MemoryKind::Pinned)};
  kernels::TokenRows rows;
  Buffer committed;
  run_step(rank, [&](Recorder& recorder) {
    const Buffer sequences = kernels::gather_sequences(recorder, states, slots, 2);
    rows = kernels::lay_out_block(recorder, sequences, 2, done.drafts);
    committed = kernels::commit_round(recorder, sequences, 2, done, states, report);
  });
  const auto padding = FieldsAre(kPaddingSlot, 0, 0);
  EXPECT_THAT(download_all<std::int32_t>(rank, rows.tokens), ElementsAre(200, 7, 8, 0, 9, 9));
  const auto real = [](int offset) { return FieldsAre(FieldsAre(1, 20, 3), offset); };
  const auto none = FieldsAre(padding, 0);
  EXPECT_THAT(download_all<kernels::Row>(rank, rows.plan.rows),
              ElementsAre(real(0), real(1), real(2), none, none, none));
  EXPECT_THAT(download_all<Span>(rank, committed), ElementsAre(FieldsAre(1, 20, 2), padding));
  EXPECT_THAT(
      download_all<Sequence>(rank, states),
      ElementsAre(FieldsAre(0, 10, 100, 1, testing::_), FieldsAre(1, 22, 55, 3, testing::_)));
  EXPECT_THAT(download_matrix(rank, report.drafts), ElementsAre(7, 8, 0, 0));
}

}  // namespace
}  // namespace draftgraph::test
