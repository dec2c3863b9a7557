// The small ops around a drafter's head.
#include "kernels/reference/head.hpp"
#include "bench/row_plans.hpp"
#include "draftgraph/internal/fail.hpp"
#include "kernels/parity.hpp"
#include "rows/elementwise.hpp"
#include "rows/norm.hpp"
#include "sampling/markov_cell.hpp"
#include "sampling/shortlist.hpp"

namespace draftgraph::test {
namespace {

class HeadOps : public Parity {
 protected:
  void for_each_shape(const Scenario& scenario) {
    for (const Shape& shape : shapes()) expect_matches_reference(shape, 1, scenario);
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(HeadOps);

TEST_P(HeadOps, RmsNormAndLayerNorm) {
  for_each_shape([](Rig& rig) -> Case {
    constexpr int kRows = 5;
    const int hidden = rig.shape.hidden;
    const auto ops =
        [sums = upload_matrix(rig.rank, DType::F32, hidden, random_floats(kRows * hidden, 2, 3, 0)),
         gain = rig.gains(hidden), shift = rig.gains(hidden),
         rms = rig.output("rms", rig.shape.dtype, kRows, hidden),
         centred = rig.output("centred", rig.shape.dtype, kRows, hidden)](auto& recorder) {
          normalise(recorder, sums, kernels::NormWeights{gain, 2, 1e-5F}, rms);
          normalise(recorder, sums, kernels::NormWeights{gain, 2, 1e-5F, shift}, centred);
        };
    return {ops, ops};
  });
}

TEST_P(HeadOps, ShortlistScoresEachGroupsBest) {
  for_each_shape([](Rig& rig) -> Case {
    constexpr int kRows = 3;
    constexpr int kTokens = 5003;
    const kernels::Product head{"shortlist", rig.normed_input(kRows),
                                rig.weight(kTokens, rig.shape.hidden)};
    const Matrix logits = rig.watch("logits", rig.random(DType::F32, kRows, kTokens, 0.01F));
    const auto ops = [=](auto& recorder) { score_shortlist(recorder, head, 61, logits); };
    return {ops, ops};
  });
}

TEST_P(HeadOps, MarkovCellsOverThreePositions) {
  for (const bool is_recurrent : {false, true}) {
    for_each_shape([&](Rig& rig) -> Case {
      constexpr int kPositions = 3;
      const int rank = rig.shape.markov_rank;
      const int outputs = is_recurrent ? 3 * rank : rank;
      const kernels::MarkovCell cell{
          rig.weight(outputs, rig.shape.hidden + (is_recurrent ? 2 : 1) * rank), rig.gains(outputs),
          is_recurrent};
      const kernels::CellStep first{
          rig.random(rig.shape.dtype, 10, rank, 1),
          {rig.rank.allocate_copy(std::vector{7, 2}), DType::I32, 2, 1, 1},
          rig.normed_input(2 * kPositions),
          0,
          rig.random(DType::F32, 2, rank, 1)};
      std::vector<Matrix> latents(kPositions);
      std::vector<Matrix> states(kPositions);
      for (int i = 0; i < kPositions; ++i) {
        latents[i] = rig.output(concat("latents ", i), rig.shape.dtype, 2, rank);
        if (is_recurrent) states[i] = rig.output(concat("state ", i), DType::F32, 2, rank);
      }
      const Step steps = [=, &rig](Recorder& recorder) {
        for (kernels::CellStep step = first; step.position < kPositions; ++step.position) {
          kernels::copy_values(recorder,
                               kernels::step_markov_cell(recorder, rig.workspace, cell, step),
                               latents[step.position]);
          if (is_recurrent) kernels::copy_values(recorder, step.state, states[step.position]);
        }
      };
      return {steps, [=](reference::Reference& reference) {
                for (kernels::CellStep step = first; step.position < kPositions; ++step.position) {
                  step_markov_cell(reference, cell, step, latents[step.position],
                                   states[step.position]);
                  step.state = states[step.position];
                }
              }};
    });
  }
}

TEST_P(HeadOps, CovarianceLeavesOutPaddingAndHoldsWhatFp16Cannot) {
  const auto group = make_group(1);
  Rank& rank = *group->rank(0);
  const Matrix inputs = upload_matrix(rank, DType::F16, 2, {60'000, 2, -4, 8, 100, 100});
  const kernels::RowPlan plan = bench::upload_plan(rank, {{0, 0, 2}}, 3);
  const Matrix covariance = Matrix::allocate(rank, DType::F32, 2, 2);
  run_step(rank, [&](Recorder& recorder) {
    kernels::add_to_covariance(recorder, {inputs}, plan, covariance);
  });
  EXPECT_THAT(download_matrix(rank, covariance),
              testing::Pointwise(testing::FloatEq(), {3.6e9F, 119'968.0F, 119'968.0F, 68.0F}));
}

}  // namespace
}  // namespace draftgraph::test
