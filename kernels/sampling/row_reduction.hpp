// The twin of sampling/row_reduction.cuh: reduces rows of sharded logits to one Summary each.
//
// A reduction is a kernel argument with these members:
//   LogitRows logits;
//   int rows() const;
//   Row open(int row) const;
//   void finish(int row, const Summary& whole) const;
// Row has `float inverse_temperature` and `Summary score(int column)`. It may be Adjustable.
#pragma once

#include <algorithm>

#include "core/for_each.hpp"
#include "exchange/gathered.hpp"
#include "exchange/workspace.hpp"
#include "sampling/logits.hpp"

namespace draftgraph::kernels {

// Blocks split the columns in tiles of this many.
inline constexpr int kReductionTile = 128;

// A row that may change its logits first. Whoever will score a column adjusts it, once.
template <typename Row>
concept Adjustable = requires(const Row row) {
  row.needs_adjusting();
  row.adjust(0);
};

// In a loop of its own, so that the scoring loop of other rows has no branch and no store.
template <typename Row>
DRAFTGRAPH_PORTABLE void adjust_columns(const Row& row, int first, int end, int step) {
  if constexpr (Adjustable<Row>) {
    if (!row.needs_adjusting()) return;
    for (int column = first; column < end; column += step) row.adjust(column);
  }
}

inline int count_reduction_blocks(const Rank& rank, int columns) {
  return std::min(rank.sm_budget(), ceil_div(columns, kReductionTile));
}
// Or the row's end, for the block past the last.
DRAFTGRAPH_PORTABLE inline int first_column_of(int block, int blocks, int columns) {
  return std::min(columns, ceil_div(columns, kReductionTile) * block / blocks * kReductionTile);
}
// [row, block]: where the kernel leaves the Summary of each block's columns. The twin does not.
inline Buffer scratch_parts(Recorder& recorder, int rows, int columns) {
  return recorder.scratch(sizeof(Summary) * rows *
                          count_reduction_blocks(recorder.rank(), columns));
}

// What the kernel needs besides the reduction itself.
struct ReductionPlan {
  int blocks = 0;
  Summary* parts = nullptr;
  std::uint32_t* counters = nullptr;  // for each group of rows
  Mailbox mailbox;
  Summary* shard = nullptr;  // if set, takes each row's Summary in place of finish()

  static ReductionPlan declare(Launch& launch, Recorder& recorder, const Workspace& workspace,
                               int rows, int columns, Buffer parts = {}) {
    if (parts.empty()) parts = scratch_parts(recorder, rows, columns);
    return {count_reduction_blocks(recorder.rank(), columns), launch.writes<Summary>(parts),
            launch.writes<std::uint32_t>(workspace.tallies()),
            workspace.exchange().open(launch, rows, sizeof(Summary) * rows)};
  }
};

template <typename Reduction>
void reduce_rows_on_cpu(Launch& launch, const Workspace& workspace, const Reduction& reduction,
                        Summary* own_shard = nullptr) {
  workspace.exchange().all_gather_on_cpu<Summary>(
      launch, reduction.rows(),
      [=](std::span<Summary> mine) {
        for (int index = 0; index < reduction.rows(); ++index) {
          const auto row = reduction.open(index);
          adjust_columns(row, 0, reduction.logits.columns, kTokensPerDraw);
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
          if (own_shard != nullptr) {
            own_shard[index] = whole;
          } else {
            reduction.finish(index, whole);
          }
        }
      });
}

// Finishes rows whose Summaries were gathered. Row i's is at `first` + i x `step` of each rank's.
template <typename Reduction>
struct SummaryMerge {
  Reduction reduction;
  Shards<Summary> shards;
  int first = 0;
  int step = 1;

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    const float inverse_temperature = reduction.open(index).inverse_temperature;
    Summary whole;
    for (int rank = 0; rank < shards.ranks; ++rank) {
      whole.merge(shards.at(rank, first + index * step), inverse_temperature);
    }
    reduction.finish(index, whole);
  }
};

template <typename Reduction>
GpuCode reduce_rows_on_gpu(const Rank& rank, const Reduction& reduction, const ReductionPlan& plan);

// declare(launch) gives the reduction. `parts` is for a caller that reads them afterwards.
template <typename Declare>
void launch_reduction(Recorder& recorder, const Workspace& workspace, const std::string& name,
                      const Declare& declare, const Buffer& parts = {}) {
  const ScratchScope scope(recorder.rank());
  Launch launch{.name = name, .variant = name};
  const auto reduction = declare(launch);
  const int rows = reduction.rows();
  auto plan =
      ReductionPlan::declare(launch, recorder, workspace, rows, reduction.logits.columns, parts);
  const Communicator* nccl = workspace.nccl_for_summaries();
  const Buffer mine = nccl != nullptr ? recorder.scratch(sizeof(Summary) * rows) : Buffer();
  plan.shard = launch.writes<Summary>(mine);
  if constexpr (kHasCuda) launch.gpu = reduce_rows_on_gpu(recorder.rank(), reduction, plan);
  reduce_rows_on_cpu(launch, workspace, reduction, plan.shard);
  recorder.launch(launch);
  if (nccl == nullptr) return;
  Launch merge{.name = name + ".merge"};
  const SummaryMerge<decltype(declare(merge))> action{
      declare(merge), gather_shards<Summary>(recorder, *nccl, mine, merge)};
  launch_for_each(recorder, merge, action, rows);
}

}  // namespace draftgraph::kernels
