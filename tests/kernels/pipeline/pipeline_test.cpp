// Whole decoder passes, whose stages depend on each other inside one launch.
#include "draftgraph/internal/fail.hpp"
#include "kernels/decoder_pass.hpp"
#include "kernels/parity.hpp"

namespace draftgraph::test {
namespace {

class Pipelines : public Parity {
 protected:
  void expect_pass_matches(const Shape& shape, int world_size, int layers, int sequences,
                           int rows_each) {
    SCOPED_TRACE(concat(layers, " layers, ", sequences, " x ", rows_each, " rows"));
    const bool is_llama = shape.is_published() && shape.head_size == 64;
    const Pass pass{.layers = layers,
                    .sequences = sequences,
                    .rows_each = rows_each,
                    .normed_heads = !is_llama};
    expect_matches_reference(shape, world_size, [&](Rig& rig) { return decoder_pass(rig, pass); });
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Pipelines);

TEST_P(Pipelines, OneToken) {
  for (const Shape& shape : shapes()) expect_pass_matches(shape, 1, 2, 1, 1);
}

TEST_P(Pipelines, OneRequestsDrafts) {
  for (const Shape& shape : shapes()) expect_pass_matches(shape, 1, 2, 1, 8);
}

TEST_P(Pipelines, ABatchOfEight) {
  for (const Shape& shape : shapes())
    expect_pass_matches(shape, 1, shape.is_published() ? 1 : 2, 8, 7);
}

TEST_P(Pipelines, ManyRows) {
  for (const Shape& shape : shapes())
    expect_pass_matches(shape, 1, shape.is_published() ? 1 : 2, shape.is_published() ? 13 : 24, 7);
}

TEST_P(Pipelines, ManyRowsInLongRuns) { expect_pass_matches(shapes().front(), 1, 2, 5, 20); }

TEST_P(Pipelines, ManyRowsInWindowsOverPagesOfOneToken) {
  const Pass pass{
      .layers = 2, .sequences = 12, .rows_each = 8, .mask = {.window = 300}, .page_tokens = 1};
  expect_matches_reference(shapes().front(), 1, [&](Rig& rig) { return decoder_pass(rig, pass); });
}

TEST_P(Pipelines, ManyRowsInMoreStagesThanALaunchTakes) {
  const Pass pass{.layers = kernels::kMaxStages / 5 + 1,
                  .sequences = 12,
                  .rows_each = 7,
                  .tokens = 1000,
                  .context = 70};
  expect_matches_reference(shapes()[1], 1, [&](Rig& rig) { return decoder_pass(rig, pass); });
}

TEST_P(Pipelines, WideHeads) {
  for (const Shape& shape : wide_heads()) {
    expect_pass_matches(shape, 1, 2, 3, 7);
    expect_pass_matches(shape, 1, 1, 1, 150);
  }
}

TEST_P(Pipelines, WindowsOverPagesOfOneToken) {
  for (const Shape& shape : shapes()) {
    const Pass pass{
        .layers = 2, .sequences = 3, .rows_each = 8, .mask = {.window = 300}, .page_tokens = 1};
    expect_matches_reference(shape, 1, [&](Rig& rig) { return decoder_pass(rig, pass); });
  }
}

TEST_P(Pipelines, MoreStagesThanALaunchTakesOnTwoRanks) {
  expect_pass_matches(shapes()[1], 2, kernels::kMaxStages / 5 + 1, 2, 3);
}

// The twins have no blocks that could wait for each other.
using OwnBlocks = Parity;
DRAFTGRAPH_TEST_ON(OwnBlocks, Backend::OneGpu);

TEST_P(OwnBlocks, AMissingArrivalIsReportedAndNothingHangs) {
  make_group(1, {.device = std::chrono::seconds(1)})->run([](Rank& rank) {
    Rig rig(rank, shapes().front(), 8);
    const Step pass = decoder_pass(rig, {.layers = 2, .rows_each = 8}).step;
    rank.prime(pass);
    // The first arrival wraps this count to zero, and so is lost.
    Launch declared;
    rig.workspace.open_grid_sync(declared);
    upload_all(rank, declared.accesses.front().buffer, std::vector{~std::uint32_t{0}});
    Recorder recorder(rank);
    // Only the first wait may take the deadline, or the test runs out of time.
    for (int i = 0; i < 50; ++i) {
      const ScratchScope scope(rank);
      pass(recorder);
    }
    rank.synchronize();
    EXPECT_THAT([&] { rig.rank.check_status(); },
                fails_with(ErrorCode::Timeout, "waiting for its own blocks"));
  });
}

}  // namespace
}  // namespace draftgraph::test
