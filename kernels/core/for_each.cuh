// The kernels of core/for_each.hpp. Each op instantiates them for its own actions.
#pragma once

#include "core/for_each.hpp"
#include "core/gpu_code.cuh"

namespace draftgraph::kernels {

inline constexpr int kForEachThreads = 64;

template <typename Action>
__global__ void for_each_kernel(const __grid_constant__ Action action, int count) {
  let_next_launch_start();
  wait_for_previous_launch();
  const int index = block_index() * kForEachThreads + thread_index();
  if (index < count) action(index);
}

template <typename Action>
GpuCode for_each_on_gpu(const Rank& rank, const Action& action, int count) {
  return kernel_code(rank, for_each_kernel<Action>,
                     {dim3(ceil_div(count, kForEachThreads)), kForEachThreads}, action, count);
}

inline constexpr int kCellThreads = 256;

// The grid is (row, run of columns).
template <typename Action>
__global__ void __launch_bounds__(kCellThreads)
    for_cells_kernel(const __grid_constant__ Action action, int columns) {
  let_next_launch_start();
  wait_for_previous_launch();
  const int column = static_cast<int>(blockIdx.y) * kCellThreads + thread_index();
  if (column < columns) action(block_index(), column);
}

template <typename Action>
GpuCode for_cells_on_gpu(const Rank& rank, const Action& action, int rows, int columns) {
  return kernel_code(rank, for_cells_kernel<Action>,
                     {dim3(rows, ceil_div(columns, kCellThreads)), kCellThreads}, action, columns);
}

inline constexpr int kPhaseThreads = 256;

template <typename Action>
__global__ void __launch_bounds__(kPhaseThreads)
    in_phases_kernel(const __grid_constant__ Action action) {
  let_next_launch_start();
  wait_for_previous_launch();
#pragma unroll
  for (int phase = 0; phase < Action::kPhases; ++phase) {
    if (phase > 0) __syncthreads();
    const int items = action.items(block_index(), phase);
    for (int item = thread_index(); item < items; item += kPhaseThreads) {
      action(block_index(), phase, item);
    }
  }
}

template <typename Action>
GpuCode in_phases_on_gpu(const Rank& rank, const Action& action, int groups) {
  return kernel_code(rank, in_phases_kernel<Action>, {dim3(groups), kPhaseThreads}, action);
}

}  // namespace draftgraph::kernels
