// One block searches for one row's floor. Each thread keeps its own histogram, so the sums need no
// atomics and come out the same every time.
#include <cub/warp/warp_reduce.cuh>

#include "sampling/distribution.hpp"
#include "sampling/row_reduction.cuh"

namespace draftgraph::kernels {
namespace {

constexpr int kBuckets = FloorSearch::kBuckets;
constexpr int kThreads = kBuckets * kWarpSize;  // a warp adds up each bucket

// By the whole block, and ends with a barrier.
__device__ void count_row(const FloorSearch& search, const float* values, int columns,
                          FloorSearch::Histogram& histogram) {
  __shared__ float counts[kBuckets][kThreads];
  constexpr int kAtOnce = 8;
  constexpr int kPassColumns = kThreads * kTokensPerDraw;
  for (auto& bucket : counts) bucket[thread_index()] = 0;
  for (int first = thread_index() * kTokensPerDraw; first < columns;
       first += kAtOnce * kPassColumns) {
    Quad quads[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      quads[i] = load_quad(values, first + i * kPassColumns, columns, -INFINITY);
    }
#pragma unroll
    for (const Quad& quad : quads) {
#pragma unroll
      for (const float logit : quad) {
        search.classify(
            logit, [&](int bucket, float weight) { counts[bucket][thread_index()] += weight; });
      }
    }
  }
  __syncthreads();
  float sum = 0;
  for (int i = lane_index(); i < kThreads; i += kWarpSize) sum += counts[warp_index()][i];
  __shared__ cub::WarpReduce<float>::TempStorage storage[kBuckets];
  sum = cub::WarpReduce<float>(storage[warp_index()]).Sum(sum);
  if (lane_index() == 0) histogram[warp_index()] = sum;
  __syncthreads();
}

__global__ void __launch_bounds__(kThreads)
    count_kernel(const __grid_constant__ SearchCount count) {
  let_next_launch_start();
  wait_for_previous_launch();
  for (int row = block_index(); row < count.logits.rows(); row += block_count()) {
    const FloorSearch search = count.searches[row];
    if (search.done()) continue;
    count_row(search, count.logits.values.row(row), count.logits.columns, count.histograms[row]);
  }
}

__global__ void __launch_bounds__(kThreads)
    truncate_kernel(const __grid_constant__ Normalisation rows,
                    const __grid_constant__ Mailbox mailbox) {
  __shared__ FloorSearch::Histogram histogram;
  if (!mailbox.has_peers()) let_next_launch_start();
  wait_for_previous_launch();
  for (int row = block_index(); row < rows.rows(); row += block_count()) {
    FloorSearch search(rows, row);
    if (search.done()) continue;
    while (!search.done()) {
      count_row(search, rows.logits.values.row(row), rows.logits.columns, histogram);
      if (warp_index() == 0) {
        const float mine = lane_index() < kBuckets ? histogram[lane_index()] : 0;
        const float whole = across_ranks(mailbox, row, mine, [](float& a, float b) { a += b; });
        if (lane_index() < kBuckets) histogram[lane_index()] = whole;
      }
      __syncthreads();
      search.narrow(histogram);
    }
    if (thread_index() == 0) rows.distributions[row] = search.result();
  }
}

}  // namespace

template GpuCode reduce_rows_on_gpu(const Rank&, const Normalisation&, const ReductionPlan&);
template GpuCode for_each_on_gpu(const Rank&, const SummaryMerge<Normalisation>&, int);
template GpuCode for_each_on_gpu(const Rank&, const SearchStep&, int);

GpuCode count_on_gpu(const Rank& rank, const SearchCount& count) {
  return kernel_code(rank, count_kernel,
                     {dim3(std::min(count.logits.rows(), rank.sm_budget())), kThreads}, count);
}

GpuCode truncate_on_gpu(const Rank& rank, const Normalisation& rows, const Mailbox& mailbox) {
  return kernel_code(rank, truncate_kernel,
                     {dim3(std::min(rows.rows(), rank.sm_budget())), kThreads}, rows, mailbox);
}

}  // namespace draftgraph::kernels
