// One block searches for one row's floor. Each thread keeps its own histogram, so the sums need no
// atomics and come out the same every time.
#include <cub/warp/warp_reduce.cuh>

#include "sampling/distribution.hpp"
#include "sampling/row_reduction.cuh"

namespace draftgraph::kernels {
namespace {

constexpr int kBuckets = FloorSearch::kBuckets;
constexpr int kThreads = kBuckets * kWarpSize;  // a warp adds up each bucket

// Calls visit(logit) for a share of the columns from `first` up to `end`, and for some fillers.
template <int kAtOnce, typename Visit>
__device__ void for_each_logit(const float* values, int first, int end, int threads,
                               const Visit& visit) {
  const int step = threads * kTokensPerDraw;
  for (int column = first + thread_index() % threads * kTokensPerDraw; column < end;
       column += kAtOnce * step) {
    Quad quads[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      quads[i] = load_quad(values, column + i * step, end, -INFINITY);
#pragma unroll
    for (const Quad& quad : quads) {
#pragma unroll
      for (const float logit : quad) visit(logit);
    }
  }
}

// The logits that a row's search goes through. Most cannot be kept, and the best of each part shows
// where the rest are. So each thread lists those that it finds, and unless some list is full, the
// passes read only the lists.
class Contenders {
 public:
  static constexpr int kMostEach = 24;
  static constexpr int kBytes = sizeof(float) * kMostEach * kThreads;

  __device__ Contenders(const LogitRows& logits, int row)
      : values_(logits.values.row(row)), columns_(logits.columns) {}

  // By the whole block.
  __device__ void make_lists(const FloorSearch& search, int top_k, int vocabulary,
                             const Summary* parts, int part_count) {
    __shared__ float bests[kThreads];
    __shared__ int ranking[kThreads];
    if (part_count > kThreads) return;
    const int mine = thread_index();
    if (mine < part_count) bests[mine] = parts[mine].max;
    __syncthreads();
    if (mine < part_count) {
      int place = 0;
#pragma unroll 4
      for (int other = 0; other < part_count; ++other)
        place +=
            bests[other] > bests[mine] || (bests[other] == bests[mine] && other < mine) ? 1 : 0;
      ranking[place] = mine;
    }
    __syncthreads();
    const bool has_kth = top_k > 0 && top_k <= part_count;
    const float bound =
        search.lower_bound(has_kth ? bests[ranking[top_k - 1]] : -INFINITY, vocabulary);
    for (int place = warp_index(); place < part_count && bound > -INFINITY; place += kBuckets) {
      const int part = ranking[place];
      if (bests[part] < bound) break;
      for_each_logit<9>(values_, first_column_of(part, part_count, columns_),
                        first_column_of(part + 1, part_count, columns_), kWarpSize,
                        [&](float logit) {
                          if (logit >= bound) list(logit);
                        });
    }
    is_listed_ = __syncthreads_and(static_cast<int>(count_ <= kMostEach && bound > -INFINITY)) != 0;
  }

  // By the whole block. Each pass through the whole row tries the lists again, with fewer logits.
  template <typename Visit>
  __device__ void for_each(const FloorSearch& search, const Visit& visit) {
    if (is_listed_) {
      for (int i = 0; i < count_; ++i) visit(listed(i));
      return;
    }
    count_ = 0;
    for_each_logit<8>(values_, 0, columns_, kThreads, [&](float logit) {
      if (!search.may_matter(logit)) return;
      list(logit);
      visit(logit);
    });
    is_listed_ = __syncthreads_and(static_cast<int>(count_ <= kMostEach)) != 0;
  }

 private:
  __device__ void list(float logit) {
    if (count_++ < kMostEach) listed(count_ - 1) = logit;
  }
  __device__ static float& listed(int index) {
    extern __shared__ float lists[];
    return lists[index * kThreads + thread_index()];
  }

  const float* values_;
  int columns_;
  int count_ = 0;
  bool is_listed_ = false;
};

// By the whole block, and ends with a barrier.
__device__ void count_row(const FloorSearch& search, Contenders& logits,
                          FloorSearch::Histogram& histogram) {
  __shared__ float counts[kBuckets][kThreads];
  for (auto& bucket : counts) bucket[thread_index()] = 0;
  logits.for_each(search, [&](float logit) {
    search.classify(logit,
                    [&](int bucket, float weight) { counts[bucket][thread_index()] += weight; });
  });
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
    Contenders contenders(count.logits, row);
    count_row(search, contenders, count.histograms[row]);
  }
}

__global__ void __launch_bounds__(kThreads, 2)
    truncate_kernel(const __grid_constant__ Normalisation rows, Strided<const Summary> parts,
                    const __grid_constant__ Mailbox mailbox) {
  __shared__ FloorSearch::Histogram histogram;
  if (!mailbox.has_peers()) let_next_launch_start();
  wait_for_previous_launch();
  for (int row = block_index(); row < rows.rows(); row += block_count()) {
    FloorSearch search(rows, row);
    if (search.done()) continue;
    Contenders contenders(rows.logits, row);
    contenders.make_lists(search, rows.sampling(row).top_k, rows.logits.vocabulary, parts.row(row),
                          parts.stride);
    while (!search.done()) {
      count_row(search, contenders, histogram);
      if (mailbox.has_peers() && warp_index() == 0) {
        const float mine = lane_index() < kBuckets ? histogram[lane_index()] : 0;
        const float whole = across_ranks(mailbox, row, mine, [](float& a, float b) { a += b; });
        if (lane_index() < kBuckets) histogram[lane_index()] = whole;
      }
      if (mailbox.has_peers()) __syncthreads();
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
  return kernel_code(
      rank, count_kernel,
      {dim3(std::min(count.logits.rows(), rank.sm_budget())), kThreads, Contenders::kBytes}, count);
}

GpuCode truncate_on_gpu(const Rank& rank, const Normalisation& rows, Strided<const Summary> parts,
                        const Mailbox& mailbox) {
  // Blocks that wait for peers must all be resident.
  const int blocks = std::min(rows.rows(), rank.sm_budget() * (mailbox.has_peers() ? 1 : 2));
  return kernel_code(rank, truncate_kernel, {dim3(blocks), kThreads, Contenders::kBytes}, rows,
                     parts, mailbox);
}

}  // namespace draftgraph::kernels
