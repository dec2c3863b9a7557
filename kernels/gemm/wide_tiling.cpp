#include "gemm/wide_tiling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace draftgraph::kernels {
namespace {

constexpr int kFewestSplitSteps = 4;

// In an H100's cycles, fitted to timings of many tilings of a decoder's products.
double estimate_cycles(const WideTiling& tiling, int clusters, int column_tiles) {
  const double rows = tiling.tile_rows;
  const auto wave = [&](int busy_clusters, int steps, double afterwards) {
    // A step waits for the tensor cores or for its loads, and the longer the more SMs are busy.
    const double step = std::max(3.93 * rows, 195 + 2.47 * rows);
    return steps * step * (1 + 0.37 * busy_clusters / clusters) + afterwards + 17 * rows;
  };
  constexpr double kEpilogue = 1150;
  constexpr double kHandover = 13'850;
  const int full_waves = tiling.whole_pairs / tiling.clusters;
  const int rest = tiling.whole_pairs % tiling.clusters;
  double work = full_waves * wave(tiling.clusters, tiling.steps, kEpilogue);
  if (rest > 0) work += wave(rest, tiling.steps, kEpilogue);
  if (tiling.split_pairs > 0) {
    work +=
        wave(tiling.split_pairs * tiling.splits, ceil_div(tiling.steps, tiling.splits), kHandover);
  }
  // Reading the weights mostly overlaps that, so the longer of the two mostly decides.
  const double reading = 9.6 * column_tiles * tiling.steps + 110 * rows;
  return std::pow(std::pow(work, 6) + std::pow(reading, 6), 1.0 / 6);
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
      const int split_pairs = splits > 1 ? rest : 0;
      const WideTiling tiling{static_cast<std::int16_t>(tile_rows),
                              static_cast<std::int16_t>(row_tiles),
                              static_cast<std::int16_t>(std::min(clusters, pairs * splits)),
                              static_cast<std::int16_t>(splits),
                              steps,
                              pairs - split_pairs,
                              split_pairs};
      if (const double cycles = estimate_cycles(tiling, clusters, column_tiles); cycles < least) {
        least = cycles;
        best = tiling;
      }
    }
  }
  return best;
}

}  // namespace draftgraph::kernels
