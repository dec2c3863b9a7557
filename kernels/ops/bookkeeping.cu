#include "device/gpu_code.cuh"
#include "ops/bookkeeping.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kThreads = 64;

template <typename Action>
__global__ void for_each_kernel(const __grid_constant__ Action action, int count) {
  let_next_launch_start();
  wait_for_previous_launch();
  const int index = block_index() * kThreads + thread_index();
  if (index < count) action(index);
}

}  // namespace

template <typename Action>
GpuCode for_each_on_gpu(const Rank& rank, const Action& action, int count) {
  return kernel_code(rank, for_each_kernel<Action>, {dim3(ceil_div(count, kThreads)), kThreads},
                     action, count);
}

template GpuCode for_each_on_gpu(const Rank&, const BlockLayout&, int);
template GpuCode for_each_on_gpu(const Rank&, const SequenceGather&, int);
template GpuCode for_each_on_gpu(const Rank&, const RoundCommit&, int);

}  // namespace draftgraph::kernels
