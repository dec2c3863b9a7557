// Reduces rows of sharded logits to one Summary each; support/row_reduction.hpp has the contract.
// Every block takes the same columns of all rows. The last to finish merges the blocks' results and
// exchanges them, so only one block ever waits for a peer.
#pragma once

#include "device/exchange.cuh"
#include "device/gpu_code.cuh"
#include "support/row_reduction.hpp"

namespace draftgraph::kernels {

inline constexpr int kReductionWarps = 8;
inline constexpr int kReductionThreads = kReductionWarps * kWarpSize;

struct TileRange {
  int begin;
  int end;
};

__device__ inline TileRange tiles_of_this_block(int columns) {
  const int tiles = ceil_div(columns, kReductionTile);
  return {tiles * block_index() / block_count(), tiles * (block_index() + 1) / block_count()};
}

__device__ inline Summary merge_lanes(const Summary& mine, float inverse_temperature) {
  const float max = lane_max(mine.max);
  return {lane_max(mine.best), max,
          lane_sum(mine.sum * softmax_weight(mine.max, max, inverse_temperature))};
}

template <typename Reduction>
__device__ void reduce_columns(const Reduction& reduction, const ReductionPlan& plan) {
  __shared__ uint4 share_words[kReductionWarps];  // shared variables take no initialisers
  auto* shares = reinterpret_cast<Summary*>(share_words);
  const int rows = reduction.rows();
  const TileRange tiles = tiles_of_this_block(reduction.logits.columns);
  const int end = min(reduction.logits.columns, tiles.end * kReductionTile);
  const int warps_per_row = max(1, kReductionWarps / rows);  // a few rows still use every warp
  for (int first = 0; first < rows; first += kReductionWarps) {
    const int index = first + warp_index() / warps_per_row;
    const int part = warp_index() % warps_per_row;
    Summary summary;
    float inverse_temperature = 1;
    if (index < rows) {
      const auto row = reduction.open(index);
      inverse_temperature = row.inverse_temperature;
#pragma unroll 2
      for (int column = (tiles.begin + part) * kReductionTile + lane_index() * kTokensPerDraw;
           column < end; column += warps_per_row * kReductionTile) {
        summary.merge(row.score(column), inverse_temperature);
      }
      summary = merge_lanes(summary, inverse_temperature);
    }
    if (warps_per_row > 1) {  // then this loop runs once
      if (lane_index() == 0) shares[warp_index()] = summary;
      __syncthreads();
      const bool has_share = part == 0 && index < rows && lane_index() < warps_per_row;
      summary = merge_lanes(has_share ? shares[warp_index() + lane_index()] : Summary{},
                            inverse_temperature);
    }
    if (index < rows && part == 0 && lane_index() == 0) {
      plan.parts[index * plan.blocks + block_index()] = summary;
    }
  }
}

template <typename Reduction>
__device__ void reduce_rows(const Reduction& reduction, const ReductionPlan& plan) {
  reduce_columns(reduction, plan);
  if (!is_last_to_arrive(plan.counter, plan.blocks)) return;
  for (int index = warp_index(); index < reduction.rows(); index += kReductionWarps) {
    const float inverse_temperature = reduction.open(index).inverse_temperature;
    constexpr int kAtOnce = 5;  // an H100's 132 blocks in one trip to L2
    Summary summary;
    for (int first = lane_index(); first < plan.blocks; first += kAtOnce * kWarpSize) {
      Summary parts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int block = first + i * kWarpSize;
        if (block < plan.blocks) parts[i] = load_past_l1(&plan.parts[index * plan.blocks + block]);
      }
#pragma unroll
      for (const Summary& part : parts) summary.merge(part, inverse_temperature);
    }
    summary = across_ranks(
        plan.mailbox, index, merge_lanes(summary, inverse_temperature),
        [&](Summary& whole, const Summary& shard) { whole.merge(shard, inverse_temperature); });
    if (lane_index() == 0) reduction.finish(index, summary);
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
GpuCode reduce_rows_code(const Rank& rank, const Reduction& reduction, const ReductionPlan& plan) {
  return kernel_code(rank, reduce_rows_kernel<Reduction>, {dim3(plan.blocks), kReductionThreads},
                     reduction, plan);
}

}  // namespace draftgraph::kernels
