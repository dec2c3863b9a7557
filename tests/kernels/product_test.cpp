#include "draftgraph/internal/fail.hpp"
#include "kernels/parity.hpp"

namespace draftgraph::test {
namespace {

class Products : public Parity {
 protected:
  // A count for each size that a stage is built for, and one for cuBLASLt.
  static std::vector<int> every_kind_of_row_count() {
    static_assert(kernels::kMaxSkinnyRows == 128);
    return {1, 8, 13, 30, 42, 64, 70, 90, 101, 128, 130};
  }

  // The twins are slow at published shapes, so those get fewer.
  void for_each_size(int world_size, const std::function<Step(Rig&, int rows)>& scenario) {
    for (const Shape& shape : shapes()) {
      for (const int rows :
           shape.is_published() ? std::vector{8, 56, 130} : every_kind_of_row_count()) {
        SCOPED_TRACE(concat(rows, " rows"));
        expect_matches_twin(shape, world_size, [&](Rig& rig) { return scenario(rig, rows); });
      }
    }
  }

  static kernels::ResidualStream residual_stream(Rig& rig, int rows) {
    const int hidden = rig.shape.hidden;
    return {rig.watch("residual", rig.random(DType::F32, rows, hidden, 1)),
            {rig.output("scaled", rig.shape.dtype, rows, hidden),
             rig.output("squares", DType::F32, rows,
                        kernels::ceil_div(hidden, kernels::kTileColumns))}};
  }

  static Step residual(Rig& rig, int rows) {
    const Shape& shape = rig.shape;
    const int depth = shape.mlp / rig.rank.world_size();
    const kernels::Product product{"down",
                                   {rig.random(shape.dtype, rows, depth, 1, true)},
                                   rig.weight(shape.hidden, depth),
                                   rows % 2 == 1 ? rig.gains(shape.hidden) : Buffer()};
    const kernels::NormWeights norm{rig.gains(shape.hidden)};
    const kernels::ResidualUpdate update{true, norm,
                                         rig.output("tap", shape.dtype, rows, shape.hidden)};
    return rig.in_pipeline(
        [=, stream = residual_stream(rig, rows)](kernels::Pipeline& pipeline) mutable {
          // Twice, so that the second meets the counters and epochs that the first leaves.
          kernels::project_residual(pipeline, product, update, stream);
          kernels::project_residual(pipeline, product, update, stream);
        });
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Products);

TEST_P(Products, Logits) {
  for (const Shape& shape : shapes()) {
    for (const int rows : shape.is_published() ? std::vector{7} : every_kind_of_row_count()) {
      expect_matches_twin(shape, 1, [&](Rig& rig) -> Step {
        const kernels::Product product{"head", rig.normed_input(rows),
                                       rig.weight(shape.vocabulary, shape.hidden)};
        const Matrix logits = rig.output("logits", DType::F32, rows, shape.vocabulary);
        return rig.in_pipeline([=](kernels::Pipeline& pipeline) {
          kernels::project_logits(pipeline, product, logits);
        });
      });
    }
  }
}

TEST_P(Products, Swiglu) {
  for_each_size(1, [](Rig& rig, int rows) -> Step {
    const kernels::Product product{"gate_up", rig.normed_input(rows),
                                   rig.weight(2 * rig.shape.mlp, rig.shape.hidden)};
    const Matrix out = rig.output("gated", rig.shape.dtype, rows, rig.shape.mlp);
    return rig.in_pipeline(
        [=](kernels::Pipeline& pipeline) { kernels::project_swiglu(pipeline, product, out); });
  });
}

TEST_P(Products, GeluAndSwigluWithBiases) {
  for_each_size(1, [](Rig& rig, int rows) -> Step {
    constexpr int kColumns = 334;
    const kernels::Product product{"mlp_in", rig.normed_input(rows),
                                   rig.weight(kColumns, rig.shape.hidden), rig.gains(kColumns)};
    return rig.in_pipeline(
        [=, plain = rig.output("plain", rig.shape.dtype, rows, kColumns),
         gelu = rig.output("gelu", rig.shape.dtype, rows, kColumns),
         gated = rig.output("gated", rig.shape.dtype, rows, kColumns / 2),
         logits = rig.output("logits", DType::F32, rows, kColumns)](kernels::Pipeline& pipeline) {
          kernels::project_plain(pipeline, product, plain);
          kernels::project_gelu(pipeline, product, gelu);
          kernels::project_swiglu(pipeline, product, gated);
          kernels::project_logits(pipeline, product, logits);
        });
  });
}

TEST_P(Products, Residual) { for_each_size(1, residual); }

TEST_P(Products, ResidualOnTwoRanks) { for_each_size(2, residual); }

TEST_P(Products, QkvWithNormAndRope) {
  for_each_size(1, [](Rig& rig, int rows) -> Step {
    constexpr int kLayers = 2;
    const Shape& shape = rig.shape;
    // With an even count, a second sequence is padding, and so is the first one's last row.
    const int sequences = rows % 2 == 0 ? 2 : 1;
    const int each = rows / sequences;
    const std::vector<Span> spans{{1, 21, each - sequences + 1}, {kPaddingSlot, 0, each}};
    kernels::QkvOutputs outputs{
        rig.watch("queries",
                  Matrix::allocate(rig.rank, shape.dtype, rows, shape.heads * shape.head_size)),
        rig.paged_kv(1 + kLayers, 2, 21 + each),
        1,
        {rig.rank.allocate_copy(spans), sequences, each},
        rig.gains(shape.head_size),
        rig.gains(kLayers * shape.head_size),
        rig.gains(shape.head_size / 2),
        1e-6F};
    outputs.kv.pool = rig.watch_from_zeros("kv", outputs.kv.pool);
    const int columns = (shape.heads + kLayers * 2 * shape.kv_heads) * shape.head_size;
    const kernels::Product product{"qkv", rig.normed_input(rows),
                                   rig.weight(columns, shape.hidden)};
    return rig.in_pipeline(
        [=](kernels::Pipeline& pipeline) { kernels::project_qkv(pipeline, product, outputs); });
  });
}

TEST_P(Products, EmbeddingOnTwoRanks) {
  for_each_size(2, [](Rig& rig, int rows) -> Step {
    constexpr int kShard = 100;
    std::vector<std::int32_t> tokens(rows);
    for (int row = 0; row < rows; ++row) tokens[row] = (199 + row * 37) % (2 * kShard);
    return rig.in_pipeline(
        [index = rig.rank.index(), ids = rig.rank.allocate_copy(tokens),
         table = rig.weight(kShard, rig.shape.hidden), gain = rig.gains(rig.shape.hidden),
         stream = residual_stream(rig, rows)](kernels::Pipeline& pipeline) mutable {
          kernels::embed(pipeline, ids, table, index * kShard, {false, {gain}}, stream);
        });
  });
}

}  // namespace
}  // namespace draftgraph::test
