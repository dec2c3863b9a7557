#include "core/for_each.cuh"
#include "sampling/verification.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kColumnsEach = 8;

// The grid is (column chunk, row). The source may have any alignment.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    widen_kernel(const __grid_constant__ Widening widening) {
  let_next_launch_start();
  wait_for_previous_launch();
  const int row = static_cast<int>(blockIdx.y);
  const int first = block_index() * kThreads * kColumnsEach + thread_index();
  float values[kColumnsEach];
#pragma unroll
  for (int i = 0; i < kColumnsEach; ++i) {
    const int column = min(first + i * kThreads, widening.columns - 1);
    values[i] = static_cast<float>(widening.from.row<const T>(row)[column]);
  }
#pragma unroll
  for (int i = 0; i < kColumnsEach; ++i) {
    const int column = first + i * kThreads;
    if (column < widening.columns)
      widening.to.row(row)[column] = widening.edited(row, column, values[i]);
  }
}

}  // namespace

GpuCode widen_on_gpu(const Rank& rank, DType dtype, const Widening& widening) {
  const auto code = [&](auto element) {
    const dim3 blocks(ceil_div(widening.columns, kThreads * kColumnsEach), widening.rows);
    return kernel_code(rank, widen_kernel<decltype(element)>, {blocks, kThreads}, widening);
  };
  return dtype == DType::F32 ? code(float{}) : for_element(dtype, code);
}

template GpuCode for_each_on_gpu(const Rank&, const VerificationOpening&, int);
template GpuCode for_each_on_gpu(const Rank&, const VerdictReport&, int);

}  // namespace draftgraph::kernels
