// The twin of device/row_reduction.cuh: reduces rows of sharded logits to one Summary each.
//
// A reduction is a kernel argument with these members:
//   LogitRows logits;
//   int rows() const;
//   Row open(int row) const;  // Row has `float inverse_temperature` and `Summary score(int
//   column)` void finish(int row, const Summary& whole) const;
#pragma once

#include <algorithm>

#include "support/logits.hpp"
#include "support/workspace.hpp"

namespace draftgraph::kernels {

// Blocks split the columns in tiles of this many.
inline constexpr int kReductionTile = 128;

// What the kernel needs besides the reduction itself.
struct ReductionPlan {
  int blocks = 0;
  Summary* parts = nullptr;  // [row, block]
  std::uint32_t* counter = nullptr;
  Mailbox mailbox;

  static ReductionPlan declare(Launch& launch, Recorder& recorder, const Workspace& workspace,
                               int rows, int columns) {
    const int blocks = std::min(recorder.rank().sm_budget(), ceil_div(columns, kReductionTile));
    return {blocks, launch.writes<Summary>(recorder.scratch(sizeof(Summary) * rows * blocks)),
            workspace.open_grid_sync(launch).barrier, workspace.exchange().open(launch, rows)};
  }
};

template <typename Reduction>
void reduce_rows_on_cpu(Launch& launch, const Workspace& workspace, const Reduction& reduction) {
  workspace.exchange().all_gather_on_cpu<Summary>(
      launch, reduction.rows(),
      [=](std::span<Summary> mine) {
        for (int index = 0; index < reduction.rows(); ++index) {
          const auto row = reduction.open(index);
          mine[index] = {};
          // Tile by tile, or a float sum would drop the mass of a long tail.
          for (int first = 0; first < reduction.logits.columns; first += kReductionTile) {
            const int end = std::min(first + kReductionTile, reduction.logits.columns);
            Summary tile;
            for (int column = first; column < end; column += kTokensPerDraw) {
              tile.merge(row.score(column), row.inverse_temperature);
            }
            mine[index].merge(tile, row.inverse_temperature);
          }
        }
      },
      [=](const Gathered<Summary>& ranks) {
        for (int index = 0; index < reduction.rows(); ++index) {
          const float inverse_temperature = reduction.open(index).inverse_temperature;
          Summary whole;
          for (const auto& shard : ranks) whole.merge(shard[index], inverse_temperature);
          reduction.finish(index, whole);
        }
      });
}

}  // namespace draftgraph::kernels
