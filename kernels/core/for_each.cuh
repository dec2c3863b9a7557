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

}  // namespace draftgraph::kernels
