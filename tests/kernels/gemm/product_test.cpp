#include "kernels/reference/product.hpp"
#include "bench/row_plans.hpp"
#include "draftgraph/internal/fail.hpp"
#include "kernels/parity.hpp"
#include "rows/elementwise.hpp"

namespace draftgraph::test {
namespace {

class Products : public Parity {
 protected:
  // A count for each size that a stage is built for, and some for wide products.
  static std::vector<int> every_kind_of_row_count() {
    static_assert(kernels::kMaxSkinnyRows == 128);
    return {1, 8, 13, 30, 42, 64, 70, 90, 101, 128, 130, 300};
  }

  // The reference is slow at published shapes, so those get fewer.
  void for_each_size(int world_size, const std::function<Case(Rig&, int rows)>& scenario) {
    for (const Shape& shape : shapes()) {
      for (const int rows :
           shape.is_published() ? std::vector{8, 56, 130} : every_kind_of_row_count()) {
        SCOPED_TRACE(concat(rows, " rows"));
        expect_matches_reference(shape, world_size, [&](Rig& rig) { return scenario(rig, rows); });
      }
    }
  }

  static kernels::ResidualStream residual_stream(Rig& rig, int rows) {
    return {rig.watch("residual", rig.random(DType::F32, rows, rig.shape.hidden, 1)),
            rig.normed_output("scaled", rows)};
  }

  static Case residual(Rig& rig, int rows) {
    const Shape& shape = rig.shape;
    const int depth = shape.mlp / rig.rank.world_size();
    const kernels::Product product{"down",
                                   {rig.random(shape.dtype, rows, depth, 1, true)},
                                   rig.weight(shape.hidden, depth),
                                   rows % 2 == 1 ? rig.gains(shape.hidden) : Buffer()};
    const kernels::NormWeights norm{rig.gains(shape.hidden)};
    const kernels::ResidualUpdate update{true, norm,
                                         rig.output("tap", shape.dtype, rows, shape.hidden)};
    return in_pipeline(rig, [=, stream = residual_stream(rig, rows)](auto& pipeline) mutable {
      // Twice, so that the second meets the counters and epochs that the first leaves.
      project_residual(pipeline, product, update, stream);
      project_residual(pipeline, product, update, stream);
    });
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Products);

TEST_P(Products, Logits) {
  for (const Shape& shape : shapes()) {
    for (const int rows : shape.is_published() ? std::vector{7} : every_kind_of_row_count()) {
      expect_matches_reference(shape, 1, [&](Rig& rig) {
        const kernels::Product product{"head", rig.normed_input(rows),
                                       rig.weight(shape.vocabulary, shape.hidden)};
        const Matrix logits = rig.output("logits", DType::F32, rows, shape.vocabulary);
        return in_pipeline(rig, [=](auto& pipeline) { project_logits(pipeline, product, logits); });
      });
    }
  }
}

TEST_P(Products, Swiglu) {
  for_each_size(1, [](Rig& rig, int rows) {
    const kernels::Product product{"gate_up", rig.normed_input(rows),
                                   rig.weight(2 * rig.shape.mlp, rig.shape.hidden)};
    const Matrix out = rig.output("gated", rig.shape.dtype, rows, rig.shape.mlp);
    return in_pipeline(rig, [=](auto& pipeline) { project_swiglu(pipeline, product, out); });
  });
}

TEST_P(Products, GeluAndSwigluWithBiases) {
  for_each_size(1, [](Rig& rig, int rows) {
    const int columns = rows == 300 ? 336 : 334;  // a wide product takes only multiples of 4
    const kernels::Product product{"mlp_in", rig.normed_input(rows),
                                   rig.weight(columns, rig.shape.hidden), rig.gains(columns)};
    return in_pipeline(rig,
                       [=, plain = rig.output("plain", rig.shape.dtype, rows, columns),
                        gelu = rig.output("gelu", rig.shape.dtype, rows, columns),
                        gated = rig.output("gated", rig.shape.dtype, rows, columns / 2),
                        logits = rig.output("logits", DType::F32, rows, columns)](auto& pipeline) {
                         project_plain(pipeline, product, plain);
                         project_gelu(pipeline, product, gelu);
                         project_swiglu(pipeline, product, gated);
                         project_logits(pipeline, product, logits);
                       });
  });
}

TEST_P(Products, Residual) { for_each_size(1, residual); }

// Deep and narrow, so that an H100 splits each tile in 2, 3 and 6. The last tile of columns is cut
// short, and has no other to pair with.
TEST_P(Products, ResidualOfSplitTiles) {
  for (const auto& [columns, rows] : {std::pair(332, 137), {2348, 250}, {2348, 500}}) {
    SCOPED_TRACE(concat(rows, " x ", columns));
    const Shape shape{"deep", DType::BF16, columns, on_gpu() ? 9000 : 72, 4, 2, 64};
    expect_matches_reference(shape, 1, [&](Rig& rig) { return residual(rig, rows); });
  }
}

TEST_P(Products, ResidualOnTwoRanks) { for_each_size(2, residual); }

TEST_P(Products, QkvWithNormAndRope) {
  for_each_size(1, [](Rig& rig, int rows) {
    constexpr int kLayers = 2;
    const Shape& shape = rig.shape;
    // With an even count, a second sequence is padding, and so is the first one's last row.
    const int sequences = rows % 2 == 0 ? 2 : 1;
    const int each = rows / sequences;
    const std::vector<Span> spans{{1, 21, each - sequences + 1}, {kPaddingSlot, 0, each}};
    const kernels::CacheGroup kv = rig.paged_kv(1 + kLayers, 2, 21 + each);
    const kernels::QkvOutputs outputs{
        rig.watch("queries",
                  Matrix::allocate(rig.rank, shape.dtype, rows, shape.heads * shape.head_size)),
        kv.slice_layers(1, kLayers),
        bench::upload_plan(rig.rank, {spans.begin(), spans.begin() + sequences}, each),
        rig.gains(shape.head_size),
        rig.gains(kLayers * shape.head_size),
        rig.gains(shape.head_size / 2),
        1e-6F};
    rig.watch(kv);
    const int columns = (shape.heads + kLayers * 2 * shape.kv_heads) * shape.head_size;
    const kernels::Product product{"qkv", rig.normed_input(rows),
                                   rig.weight(columns, shape.hidden)};
    return in_pipeline(rig, [=](auto& pipeline) { project_qkv(pipeline, product, outputs); });
  });
}

// A long context turns by angles of many thousands of turns.
TEST_P(Products, QkvFarIntoAContextWithABiasAndNoNorm) {
  for (const int head_size : {64, 128}) {
    for (const int rows : {3, 140}) {
      const int start = on_gpu() ? 130'000 : 4000;
      expect_matches_reference({"one head", DType::BF16, 64, 0, 1, 1, head_size}, 1, [&](Rig& rig) {
        const kernels::QkvOutputs outputs{
            .queries = rig.output("queries", DType::BF16, rows, head_size),
            .kv = rig.paged_kv(1, 1, start + rows, 4096),
            .rows = bench::upload_plan(rig.rank, {{0, start, rows}}, rows),
            .frequencies = rig.gains(head_size / 2),
            .magnitude = 1.25F};
        const kernels::Product product{"qkv", rig.normed_input(rows), rig.weight(3 * head_size, 64),
                                       rig.gains(3 * head_size)};
        rig.watch(outputs.kv);
        return in_pipeline(rig, [=](auto& pipeline) { project_qkv(pipeline, product, outputs); });
      });
    }
  }
}

// A row of a tree is stored by its place in the run, and rotated by its depth.
TEST_P(Products, QkvOfATreeInSmallPagesWithABias) {
  std::vector<Shape> all = wide_heads();
  all.push_back(shapes().front());
  for (const Shape& shape : all) {
    expect_matches_reference(shape, 1, [&](Rig& rig) {
      kernels::QkvOutputs outputs{
          rig.output("queries", shape.dtype, 5, shape.heads * shape.head_size),
          rig.paged_kv(1, 1, 40, 3),
          bench::upload_plan(rig.rank, {{0, 30, 5}}, 5),
          rig.gains(shape.head_size),
          rig.gains(shape.head_size),
          rig.gains(shape.head_size / 2),
          1e-6F,
          1.25F};
      outputs.rows.ancestors = rig.rank.allocate_copy(
          std::vector<kernels::Ancestors>{0b1, 0b11, 0b101, 0b1011, 0b10001});
      rig.watch(outputs.kv);
      const int columns = (shape.heads + 2 * shape.kv_heads) * shape.head_size;
      const kernels::Product product{"qkv", rig.normed_input(5), rig.weight(columns, shape.hidden),
                                     rig.gains(columns)};
      return in_pipeline(rig, [=](auto& pipeline) { project_qkv(pipeline, product, outputs); });
    });
  }
}

TEST_P(Products, EmbeddingOnTwoRanks) {
  for_each_size(2, [](Rig& rig, int rows) {
    constexpr int kShard = 100;
    std::vector<std::int32_t> tokens(rows);
    for (int row = 0; row < rows; ++row) tokens[row] = (199 + row * 37) % (2 * kShard);
    return in_pipeline(
        rig, [index = rig.rank.index(), ids = rig.rank.allocate_copy(tokens),
              table = rig.weight(kShard, rig.shape.hidden), gain = rig.gains(rig.shape.hidden),
              stream = residual_stream(rig, rows)](auto& pipeline) mutable {
          embed(pipeline, ids, table, index * kShard, {false, {gain}}, stream);
        });
  });
}

// The comparison itself: each of these spoils a product in a way that it must notice.
class ProductFaults : public Parity {
 protected:
  static constexpr int kRows = 128;
  static constexpr int kColumns = 64;

  static kernels::Product random_product(Rig& rig) {
    return {"plain", rig.normed_input(kRows), rig.weight(kColumns, rig.shape.hidden)};
  }
  static Matrix output(Rig& rig) { return rig.output("out", rig.shape.dtype, kRows, kColumns); }
  static Case plain(Rig& rig, const kernels::Product& product, const Matrix& out) {
    return in_pipeline(rig, [=](auto& pipeline) { project_plain(pipeline, product, out); });
  }
};
DRAFTGRAPH_TEST_ON(ProductFaults, Backend::CpuModel);

// That is under 0.1% of the whole matrix's norm.
TEST_P(ProductFaults, OneRowThatIsOnePercentOffFails) {
  for (const Shape& shape : shapes()) {
    const auto scenario = [](Rig& rig) -> Case {
      const kernels::Product right = random_product(rig);
      kernels::Product wrong = right;
      const int tiles = right.input.squares.columns;
      std::vector<float> squares = download_matrix(rig.rank, right.input.squares);
      for (int i = 0; i < tiles; ++i) squares[77 * tiles + i] *= 1.02F;
      wrong.input.squares = upload_matrix(rig.rank, DType::F32, tiles, squares);
      const Matrix out = output(rig);
      return {plain(rig, wrong, out).step, plain(rig, right, out).expect};
    };
    EXPECT_THAT(mismatches(shape, scenario),
                testing::MatchesRegex("out: row 77, column 0 is [-.0-9]+, but should be [-.0-9]+ "
                                      "to within [-.0-9e]+ .6[0-4] wrong in all.\n"));
  }
}

TEST_P(ProductFaults, OneNanFails) {
  const auto scenario = [](Rig& rig) -> Case {
    const Matrix out = output(rig);
    const Case sound = plain(rig, random_product(rig), out);
    const Matrix nan = upload_matrix(rig.rank, DType::F32, 1, {NAN});
    return {[=](Recorder& recorder) {
              sound.step(recorder);
              kernels::copy_values(recorder, nan, out.slice_rows(5, 1).slice_columns(9, 1));
            },
            sound.expect};
  };
  for (const Shape& shape : shapes())
    EXPECT_THAT(mismatches(shape, scenario), testing::StartsWith("out: row 5, column 9 is nan"));
}

TEST_P(ProductFaults, AReplayThatDiffersFromTheEagerRunFails) {
  const auto scenario = [](Rig& rig) -> Case {
    const Matrix out = output(rig);
    const Case sound = plain(rig, random_product(rig), out);
    return {plain(rig, random_product(rig), out).step, sound.expect, sound.step};
  };
  EXPECT_EQ(mismatches(shapes().front(), scenario),
            "out: row 0 has other bits than after a replay\n");
}

TEST_P(ProductFaults, RanksThatDisagreeFail) {
  const auto scenario = [](Rig& rig) { return plain(rig, random_product(rig), output(rig)); };
  EXPECT_EQ(mismatches(shapes().front(), scenario, 2),
            "out on rank 1: row 0 has other bits than on rank 0\n");
}

}  // namespace
}  // namespace draftgraph::test
