// Reduces rows of sharded logits to one Summary each; sampling/row_reduction.hpp has the contract.
// A block takes the same columns of all its rows. The last to finish those rows merges the blocks'
// results and exchanges them. With peers all rows are one group, so only one block ever waits.
#pragma once

#include "core/for_each.cuh"
#include "exchange/exchange.cuh"
#include "sampling/row_reduction.hpp"

namespace draftgraph::kernels {

inline constexpr int kReductionWarps = 8;
inline constexpr int kReductionThreads = kReductionWarps * kWarpSize;

__device__ inline Candidate best_of_lanes(Candidate mine) {
  const auto score = static_cast<std::uint32_t>(mine >> 32);
  const std::uint32_t best = __reduce_max_sync(kAllLanes, score);
  return Candidate{best} << 32 |
         __reduce_max_sync(kAllLanes, score == best ? static_cast<std::uint32_t>(mine) : 0);
}

__device__ inline Summary merge_lanes(const Summary& mine, float inverse_temperature) {
  const float max = from_ordered_bits(__reduce_max_sync(kAllLanes, ordered_bits(mine.max)));
  return {best_of_lanes(mine.best), max,
          lane_sum(mine.sum * softmax_weight(mine.max, max, inverse_temperature))};
}

// Which of up to 8 rows a warp takes, and which of that row's tiles. A few rows still use every
// warp.
struct WarpShare {
  int tile_step;
  int row;
  int first_tile;
  bool active;

  __device__ explicit WarpShare(int rows)
      : tile_step(kReductionWarps / rows),
        row(warp_index() / tile_step),
        first_tile(warp_index() % tile_step),
        active(row < rows) {}

  // By the whole block, with a barrier before the next call. It leaves the row's Summary in the
  // thread for which it returns true. cub::BlockReduce has no form for a few of a block's warps,
  // and merge_lanes() is built on lane_sum(), which is measured against cub::WarpReduce.
  __device__ bool merge(Summary& summary, float inverse_temperature) const {
    __shared__ uint4 share_words[kReductionWarps];  // shared variables take no initialisers
    auto* shares = reinterpret_cast<Summary*>(share_words);
    const bool leads = active && first_tile == 0;
    const int lane = lane_index();
    summary = merge_lanes(summary, inverse_temperature);
    if (tile_step > 1) {
      if (lane == 0) shares[warp_index()] = summary;
      __syncthreads();
      if (leads)
        summary = merge_lanes(lane < tile_step ? shares[warp_index() + lane] : Summary{},
                              inverse_temperature);
    }
    return leads && lane == 0;
  }
};

// Calls visit(part) for this lane's share of what other blocks left, with empty ones as filler.
template <typename Visit>
__device__ void for_lane_parts(const Summary* parts, int count, const Visit& visit) {
  constexpr int kAtOnce = 5;  // an H100's 132 blocks in one trip to L2
  for (int first = lane_index(); first < count; first += kAtOnce * kWarpSize) {
    Summary loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kWarpSize < count) loaded[i] = load_past_l1(&parts[first + i * kWarpSize]);
    }
#pragma unroll
    for (const Summary& part : loaded) visit(part);
  }
}

// By one warp: a row's Summary over all blocks and ranks.
__device__ inline Summary merge_parts(const Summary* parts, int count, float inverse_temperature,
                                      const Mailbox& mailbox, int channel) {
  Summary summary;
  for_lane_parts(parts, count,
                 [&](const Summary& part) { summary.merge(part, inverse_temperature); });
  return across_ranks(
      mailbox, channel, merge_lanes(summary, inverse_temperature),
      [&](Summary& whole, const Summary& shard) { whole.merge(shard, inverse_temperature); });
}

template <typename Reduction>
__device__ void reduce_rows(const Reduction& reduction, const ReductionPlan& plan) {
  const int columns = reduction.logits.columns;
  const int begin = first_column_of(block_index(), plan.blocks, columns);
  const int end = first_column_of(block_index() + 1, plan.blocks, columns);
  const int first_row = static_cast<int>(blockIdx.y) * kReductionWarps;
  const int row_step = static_cast<int>(gridDim.y) * kReductionWarps;
  for (int first = first_row; first < reduction.rows(); first += row_step) {
    // Only the last group of rows is short, and so shares them among warps.
    const WarpShare share(min(reduction.rows() - first, +kReductionWarps));
    const int index = first + share.row;
    Summary summary;
    float inverse_temperature = 1;
    if (share.active) {
      const auto row = reduction.open(index);
      inverse_temperature = row.inverse_temperature;
      const int first_column =
          begin + share.first_tile * kReductionTile + lane_index() * kTokensPerDraw;
      const int step = share.tile_step * kReductionTile;
      adjust_columns(row, first_column, end, step);
#pragma unroll 3
      for (int column = first_column; column < end; column += step) {
        summary.merge(row.score(column), inverse_temperature);
      }
    }
    if (share.merge(summary, inverse_temperature))
      plan.parts[index * plan.blocks + block_index()] = summary;
  }
  if (!is_last_to_arrive(plan.counters + blockIdx.y, plan.blocks)) return;
  for (int index = first_row + warp_index(); index < reduction.rows(); index += row_step) {
    const Summary whole =
        merge_parts(plan.parts + std::ptrdiff_t{index} * plan.blocks, plan.blocks,
                    reduction.open(index).inverse_temperature, plan.mailbox, index);
    if (lane_index() != 0) continue;
    if (plan.shard != nullptr) {
      plan.shard[index] = whole;
    } else {
      reduction.finish(index, whole);
    }
  }
}

template <typename Reduction>
__global__ void __launch_bounds__(kReductionThreads)
    reduce_rows_kernel(const __grid_constant__ Reduction reduction,
                       const __grid_constant__ ReductionPlan plan) {
  if (!plan.mailbox.has_peers()) let_next_launch_start();
  wait_for_previous_launch();
  reduce_rows(reduction, plan);
}

template <typename Reduction>
GpuCode reduce_rows_on_gpu(const Rank& rank, const Reduction& reduction,
                           const ReductionPlan& plan) {
  // With peers, which may share the card, the launch keeps to one block for each of the rank's SMs.
  constexpr int kMostGroups = Workspace::kTallyBytes / sizeof(std::uint32_t);
  const int grid_rows = plan.mailbox.has_peers()
                            ? 1
                            : std::min(ceil_div(reduction.rows(), kReductionWarps), kMostGroups);
  return kernel_code(rank, reduce_rows_kernel<Reduction>,
                     {dim3(plan.blocks, grid_rows), kReductionThreads}, reduction, plan);
}

}  // namespace draftgraph::kernels
