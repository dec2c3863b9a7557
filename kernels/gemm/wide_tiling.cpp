#include "gemm/wide_tiling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace draftgraph::kernels {
namespace {

constexpr int kFewestSplitSteps = 4;

// Fitted to an H200's timings of many tilings of a decoder's products.
double estimate_nanoseconds(const WideTiling& tiling, int clusters, int column_tiles) {
  const double rows = tiling.tile_rows;
  const auto wave = [&](int busy_clusters, int steps, double finished_rows) {
    // A step waits for the tensor cores or for its loads, and the longer the more SMs are busy.
    const double step = std::max(2.36 * rows, 120 + 1.3 * rows);
    return steps * step * (1 + 0.27 * busy_clusters / clusters) + 26 * finished_rows;
  };
  const int full_waves = tiling.whole_pairs / tiling.clusters;
  const int rest = tiling.whole_pairs % tiling.clusters;
  double work = full_waves * wave(tiling.clusters, tiling.steps, rows);
  if (rest > 0) work += wave(rest, tiling.steps, rows);
  if (const int busy = tiling.split_pairs * tiling.splits; busy > 0) {
    const double handover = 4280 + 8.3 * rows + 36 * rows * busy / clusters;
    work += wave(busy, ceil_div(tiling.steps, tiling.splits), rows / tiling.splits) + handover;
  }
  // Each tile of rows reads the weights, the later ones from L2. That partly overlaps the work.
  const double reading = 2.67 * column_tiles * tiling.steps * (1 + 0.72 * (tiling.row_tiles - 1));
  constexpr double kOverlap = 2.5;
  return std::pow(std::pow(work, kOverlap) + std::pow(reading, kOverlap), 1 / kOverlap);
}

}  // namespace

WideTiling tile_wide_product(int rows, int column_tiles, int steps, int sms) {
  const int clusters = sms / kClusterBlocks;
  const int most_rows = std::clamp(ceil_div(rows, 8) * 8, kFewestTileRows, kMostTileRows);
  WideTiling best;
  double least = std::numeric_limits<double>::infinity();
  for (int tile_rows = kFewestTileRows; tile_rows <= most_rows; tile_rows += 8) {
    const int row_tiles = ceil_div(rows, tile_rows);
    const int pairs = row_tiles * ceil_div(column_tiles, kClusterBlocks);
    const int rest = pairs % clusters;
    const int most_splits =
        rest == 0 ? 1 : std::min({clusters / rest, steps / kFewestSplitSteps, kMostSplits});
    for (int splits = 1; splits <= std::max(most_splits, 1); ++splits) {
      if (splits > 1 && tile_rows > splits * kMostShareRows) continue;
      const int split_pairs = splits > 1 ? rest : 0;
      const WideTiling tiling{tile_rows,  row_tiles, std::min(clusters, pairs * splits),
                              splits,     steps,     pairs - split_pairs,
                              split_pairs};
      if (const double time = estimate_nanoseconds(tiling, clusters, column_tiles); time < least) {
        least = time;
        best = tiling;
      }
    }
  }
  return best;
}

}  // namespace draftgraph::kernels
