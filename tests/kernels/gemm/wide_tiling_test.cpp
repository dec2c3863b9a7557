#include "gemm/wide_tiling.hpp"

#include <gmock/gmock.h>

#include <random>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::test {
namespace {

using kernels::WideTiling;

TEST(WideTiling, EveryStepOfEveryTileIsTakenOnceWithinTheSms) {
  for (int seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    const int rows = up_to(2100);
    const int column_tiles = up_to(seed % 2 == 0 ? 24 : 200);
    const int steps = up_to(160);
    const int sms = 1 + up_to(150);
    SCOPED_TRACE(concat("seed ", seed));
    const WideTiling tiling = kernels::tile_wide_product(rows, column_tiles, steps, sms);
    ASSERT_LE(tiling.clusters * kernels::kClusterBlocks, sms);
    ASSERT_EQ(tiling.tile_rows % 8, 0);
    ASSERT_LE(tiling.tile_rows, kernels::kMostTileRows);
    ASSERT_EQ(tiling.row_tiles, kernels::ceil_div(rows, tiling.tile_rows));
    const int pairs = tiling.row_tiles * kernels::ceil_div(column_tiles, kernels::kClusterBlocks);
    std::vector<int> taken(static_cast<std::size_t>(pairs) * steps);
    for (int cluster = 0; cluster < tiling.clusters; ++cluster) {
      tiling.for_each_part(cluster, [&](const kernels::PairPart& part) {
        EXPECT_GT(part.steps, 0);
        EXPECT_EQ(part.steps == steps, part.pair < tiling.whole_pairs);
        for (int step = 0; step < part.steps; ++step)
          ++taken.at(part.pair * steps + part.first_step + step);
      });
    }
    ASSERT_THAT(taken, testing::Each(1));
  }
}

// qwen3-4b's down projection has 20 tiles of columns.
TEST(WideTiling, ADeepNarrowProductUsesMostSms) {
  for (const int rows : {136, 256, 500, 1024, 2048}) {
    const WideTiling tiling = kernels::tile_wide_product(rows, 20, 152, 132);
    EXPECT_GE(tiling.clusters * kernels::kClusterBlocks, 120) << rows << " rows";
  }
}

}  // namespace
}  // namespace draftgraph::test
