// The grid is (row, 1 + column chunks). A row's first block makes its confidence, and the rest its
// q.
#include <cub/block/block_reduce.cuh>

#include "core/for_each.cuh"
#include "sampling/draft_outputs.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kThreads = 512;
constexpr int kQuadsPerThread = 2;  // hides the wait for the row's settings
constexpr int kPassColumns = kThreads * kTokensPerDraw;
constexpr int kChunkColumns = kQuadsPerThread * kPassColumns;

template <typename T>
__device__ float partial_dot(const T* values, const float* weights, int count) {
  float sum = 0;
#pragma unroll 8
  for (int i = thread_index(); i < count; i += kThreads) {
    sum += static_cast<float>(values[i]) * weights[i];
  }
  return sum;
}

template <typename T>
__device__ void write_confidence(const DraftReport& report, int row) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ Reduce::TempStorage storage;
  const float hidden =
      partial_dot(report.hidden.row<const T>(row), report.weight, report.hidden_size);
  const float latent = partial_dot(report.markov_w1.row<const T>(report.previous_token(row)),
                                   report.weight + report.hidden_size, report.markov_rank);
  const float projection = Reduce(storage).Sum(hidden * report.hidden_scale.of_row(row) + latent);
  if (thread_index() == 0) report.write_confidence(row, projection);
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    draft_outputs_kernel(const __grid_constant__ DraftReport report) {
  let_next_launch_start();
  wait_for_previous_launch();
  const int row = block_index();
  if (blockIdx.y > 0) {
    if (!report.lacks_q(row)) return;
    for (int first = static_cast<int>(blockIdx.y - 1) * kChunkColumns; first < report.q_columns();
         first += static_cast<int>(gridDim.y - 1) * kChunkColumns) {
      report.write_q<kQuadsPerThread>(row, first + thread_index() * kTokensPerDraw, kPassColumns);
    }
    return;
  }
  if (report.confidences.data != nullptr) write_confidence<T>(report, row);
  if (thread_index() == kWarpSize) report.write_normaliser(row);
  if (thread_index() == kThreads - 1 && row % report.logits.rows_each == 0) {
    report.write_fault(row / report.logits.rows_each);
  }
}

}  // namespace

template GpuCode for_cells_on_gpu(const Rank&, const FillerLogits&, int, int);

GpuCode draft_outputs_on_gpu(const Rank& rank, const DraftReport& report) {
  int chunks = ceil_div(report.q_columns(), kChunkColumns);
  // These rows mostly have their q already, and then a block only takes time to start.
  if (report.logits_by_slot.data != nullptr && report.top_ids.data == nullptr)
    chunks = std::min(chunks, ceil_div(4 * rank.sm_budget(), report.logits.rows()));
  return for_element(report.dtype, [&](auto element) {
    return kernel_code(rank, draft_outputs_kernel<decltype(element)>,
                       {dim3(report.logits.rows(), 1 + chunks), kThreads}, report);
  });
}

}  // namespace draftgraph::kernels
