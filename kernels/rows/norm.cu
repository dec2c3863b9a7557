// A block for each row.
#include <cub/block/block_reduce.cuh>

#include "core/gpu_code.cuh"
#include "rows/norm.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kThreads = 512;

template <typename Term>
__device__ float block_sum(int count, const Term& term) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ float total;
  float sum = 0;
#pragma unroll 8
  for (int i = thread_index(); i < count; i += kThreads) sum += term(i);
  sum = Reduce(storage).Sum(sum);
  if (thread_index() == 0) total = sum;
  __syncthreads();
  return total;
}

__global__ void __launch_bounds__(kThreads) norm_kernel(const __grid_constant__ RowNorm norm) {
  let_next_launch_start();
  wait_for_previous_launch();
  const int row = block_index();
  const float* values = norm.sums.row(row);
  float mean = 0;
  if (norm.shift != nullptr) {
    mean = block_sum(norm.columns, [&](int i) { return values[i]; }) /
           static_cast<float>(norm.columns);
  }
  const float scale = norm.scale_for(
      block_sum(norm.columns, [&](int i) { return (values[i] - mean) * (values[i] - mean); }));
  for (int i = thread_index(); i < norm.columns; i += kThreads) {
    norm.finish(row, i, (values[i] - mean) * scale);
  }
}

}  // namespace

GpuCode normalise_on_gpu(const Rank& rank, const RowNorm& norm) {
  return kernel_code(rank, norm_kernel, {dim3(norm.rows), kThreads}, norm);
}

}  // namespace draftgraph::kernels
