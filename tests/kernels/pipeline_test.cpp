// Whole decoder passes, whose stages depend on each other inside one launch.
#include "kernels/parity.hpp"

namespace draftgraph::test {
namespace {

constexpr int kContext = 512;

class Pipelines : public Parity {
 protected:
  // Every layer has the same weights, and K and V of its own.
  static Step pass(Rig& rig, int layers, int sequences, int rows_each) {
    const Shape& shape = rig.shape;
    const int rows = sequences * rows_each;
    const int head_columns = shape.heads * shape.head_size;
    const int kv_columns = 2 * shape.kv_heads * shape.head_size;
    std::vector<Span> spans(sequences);
    for (int slot = 0; slot < sequences; ++slot) spans[slot] = {slot, kContext - slot, rows_each};
    const auto head_gains = [&] {  // Llama has none
      return shape.is_published() && shape.head_size == 64 ? Buffer{} : rig.gains(shape.head_size);
    };
    const auto temporary = [&](int columns) {
      return Matrix::allocate(rig.rank, shape.dtype, rows, columns);
    };
    const kernels::QkvOutputs heads{temporary(head_columns),
                                    rig.paged_kv(layers, sequences, kContext + rows_each),
                                    0,
                                    {rig.rank.allocate_copy(spans), sequences, rows_each},
                                    head_gains(),
                                    head_gains(),
                                    rig.gains(shape.head_size / 2),
                                    1e-6F};
    const kernels::ResidualStream stream{
        rig.watch("residual", rig.random(DType::F32, rows, shape.hidden, 1)),
        rig.normed_input(rows)};
    constexpr int kTokens = 20'001;
    return rig.in_pipeline(
        [=, attended = temporary(head_columns), gated = temporary(shape.mlp),
         update = kernels::ResidualUpdate{.next_norm = {rig.gains(shape.hidden)}},
         qkv = rig.weight(head_columns + kv_columns, shape.hidden),
         out = rig.weight(shape.hidden, head_columns),
         gate_up = rig.weight(2 * shape.mlp, shape.hidden),
         down = rig.weight(shape.hidden, shape.mlp), head = rig.weight(kTokens, shape.hidden),
         logits =
             rig.output("logits", DType::F32, rows, kTokens, true)](kernels::Pipeline& pipeline) {
          kernels::ResidualStream state = stream;
          kernels::QkvOutputs layer = heads;
          for (; layer.first_layer < layers; ++layer.first_layer) {
            kernels::project_qkv(pipeline, {"qkv", state.normed, qkv}, layer);
            kernels::attend(pipeline, layer.queries, layer.kv, layer.first_layer, layer.layout,
                            kernels::Visibility::Causal, attended);
            kernels::project_residual(pipeline, {"out", {attended}, out}, update, state);
            kernels::project_swiglu(pipeline, {"gate_up", state.normed, gate_up}, gated);
            kernels::project_residual(pipeline, {"down", {gated}, down}, update, state);
          }
          kernels::project_logits(pipeline, {"head", state.normed, head}, logits);
        });
  }

  void expect_pass_matches(const Shape& shape, int world_size, int layers, int sequences,
                           int rows_each) {
    SCOPED_TRACE(concat(layers, " layers, ", sequences, " x ", rows_each, " rows"));
    expect_matches_twin(shape, world_size,
                        [&](Rig& rig) { return pass(rig, layers, sequences, rows_each); });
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

TEST_P(Pipelines, MoreRowsThanAStageTakes) { expect_pass_matches(shapes().front(), 1, 2, 20, 7); }

TEST_P(Pipelines, MoreStagesThanALaunchTakesOnTwoRanks) {
  expect_pass_matches(shapes()[1], 2, kernels::kMaxStages / 5 + 1, 2, 3);
}

}  // namespace
}  // namespace draftgraph::test
