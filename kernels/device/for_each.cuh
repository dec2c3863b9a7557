// The kernel of support/for_each.hpp. Each op instantiates it for its own actions.
#pragma once

#include "device/gpu_code.cuh"
#include "support/for_each.hpp"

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

}  // namespace draftgraph::kernels
