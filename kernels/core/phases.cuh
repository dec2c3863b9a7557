// The kernel of phases.hpp. Each op instantiates it for its own actions.
#pragma once

#include <cub/block/block_scan.cuh>

#include "core/gpu_code.cuh"
#include "core/phases.hpp"

namespace draftgraph::kernels {

inline constexpr int kPhaseThreads = 512;

template <typename Action, typename Value>
__device__ void scan_in_place(std::span<Value> values) {
  using Scan = cub::BlockScan<Value, kPhaseThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  const auto combine = [](const Value& a, const Value& b) { return Action::combine(a, b); };
  Value before{};
#pragma unroll 1
  for (std::size_t first = 0; first < values.size(); first += kPhaseThreads) {
    __syncthreads();  // the values have been written, and the storage is free
    const std::size_t index = first + thread_index();
    Value mine = index < values.size() ? values[index] : Value{};
    Value all;
    Scan(storage).InclusiveScan(mine, mine, combine, all);
    if (index < values.size()) values[index] = combine(before, mine);
    before = combine(before, all);
  }
}

template <typename Action>
__global__ void __launch_bounds__(kPhaseThreads)
    in_phases_kernel(const __grid_constant__ Action action) {
  let_next_launch_start();
  wait_for_previous_launch();
#pragma unroll
  for (int phase = 0; phase < Action::kPhases; ++phase) {
    if (phase > 0) __syncthreads();
    const int items = action.items(block_index(), phase);
#pragma unroll 1
    for (int item = thread_index(); item < items; item += kPhaseThreads) {
      action(block_index(), phase, item);
    }
    if constexpr (Scanning<Action>) scan_in_place<Action>(action.scanned(block_index(), phase));
  }
}

template <typename Action>
GpuCode in_phases_on_gpu(const Rank& rank, const Action& action, int groups) {
  return kernel_code(rank, in_phases_kernel<Action>, {dim3(groups), kPhaseThreads}, action);
}

}  // namespace draftgraph::kernels
