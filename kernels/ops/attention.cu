// Flash attention on tensor cores. The query heads that share a KV head are folded into rows of one
// tile, so K and V are read once for all of them. A block takes one split of the context, and each
// of its warps 16 queries.
#include <numbers>

#include "device/gpu_code.cuh"
#include "ops/attention.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kWarps = kQueryTile / 16;
constexpr int kThreads = kWarps * kWarpSize;

// Two stages, each a tile of K and one of V. 16 bytes of padding keep rows off each other's banks.
template <int kSize>
struct KvStages {
  static constexpr int kRowBytes = kSize * 2 + 16;
  static constexpr int kTileBytes = kKeyTile * kRowBytes;
  static constexpr int kBytes = 4 * kTileBytes;

  std::uint32_t base;

  __device__ std::uint32_t key(int stage, int row, int chunk) const {
    return base + stage * 2 * kTileBytes + row * kRowBytes + chunk * 16;
  }
  __device__ std::uint32_t value(int stage, int row, int chunk) const {
    return key(stage, row, chunk) + kTileBytes;
  }
};

// Keys from `end` on, and columns past the head's size, are zero.
template <typename T, int kSize>
__device__ void load_tile(const Attention& attention, const KvStages<kSize>& stages, int stage,
                          int slot, int kv_head, int first_key, int end) {
  constexpr int kChunks = kSize / 8;
  constexpr int kRowsPerPass = kThreads / kChunks;
  constexpr int kPages = kKeyTile / kPageTokens;
  const KvPages& kv = attention.kv;
  const int chunk = thread_index() % kChunks;
  const int column = chunk * 8;
  std::ptrdiff_t pages[kPages];
#pragma unroll
  for (int i = 0; i < kPages; ++i) {  // all lookups first, so that they overlap
    pages[i] = kv.key_offset(slot, first_key + i * kPageTokens, attention.layer, kv_head);
  }
#pragma unroll
  for (int pass = 0; pass < kKeyTile; pass += kRowsPerPass) {
    const int row = pass + thread_index() / kChunks;
    const std::ptrdiff_t page = pages[pass / kPageTokens];
    const bool real = page >= 0 && first_key + row < end && column < kv.shape.head_size;
    const T* key = static_cast<const T*>(kv.pool) +
                   (real ? page + row % kPageTokens * kv.shape.token_elements() + column : 0);
    copy_async(stages.key(stage, row, chunk), key, real ? 16 : 0);
    copy_async(stages.value(stage, row, chunk), key + kv.shape.page_elements(), real ? 16 : 0);
  }
  commit_copies();
}

// One of the two queries whose sums a lane holds.
struct Query {
  bool exists = false;
  int row = 0;
  int head = 0;
  int visible = 0;
  float max = -INFINITY;
  float sum = 0;  // over this lane's keys only

  // Takes the tile's best score, and returns the factor for everything summed so far.
  __device__ float raise_max(float tile_max) {
    const float raised = fmaxf(max, lane_max(tile_max, 4));
    const float factor = raised == max ? 1 : exp2f(max - raised);
    max = raised;
    sum *= factor;
    return factor;
  }
  __device__ float weigh(float score) {
    const float weight = score == -INFINITY ? 0 : exp2f(score - max);
    sum += weight;
    return weight;
  }
};

template <typename T, int kSize>
class WarpAttention {
 public:
  __device__ WarpAttention(const Attention& attention, const Span& span, int sequence, int kv_head,
                           int first_query)
      : attention_(attention) {
    const int group = attention.group();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int folded = first_query + half * 8 + lane_index() / 4;
      const int offset = folded / group;
      const bool exists = offset < attention.rows_each;
      queries_[half] = {exists, sequence * attention.rows_each + offset,
                        kv_head * group + folded % group,
                        exists ? attention.visible(span, offset) : 0};
    }
#pragma unroll
    for (int i = 0; i < kSize / 16; ++i) {
      const int column = i * 16 + lane_index() % 4 * 2;
      fragments_[i] = {load_pair(queries_[0], column), load_pair(queries_[1], column),
                       load_pair(queries_[0], column + 8), load_pair(queries_[1], column + 8)};
    }
  }

  __device__ void add_tile(const KvStages<kSize>& stages, int stage, int first_key) {
    if (!__any_sync(kAllLanes, max(queries_[0].visible, queries_[1].visible) > first_key)) return;
    const int lane = lane_index();
    float4 scores[kKeyTile / 8] = {};
#pragma unroll
    for (int i = 0; i < kSize / 16; i += 2) {
#pragma unroll
      for (int j = 0; j < kKeyTile / 8; ++j) {
        const uint4 keys = load_matrices(stages.key(stage, j * 8 + lane % 8, i * 2 + lane / 8));
        multiply_add<T>(scores[j], fragments_[i], keys.x, keys.y);
        multiply_add<T>(scores[j], fragments_[i + 1], keys.z, keys.w);
      }
    }
    mask_and_rescale(scores, first_key);
    Query& top = queries_[0];
    Query& bottom = queries_[1];
#pragma unroll
    for (int j = 0; j < kKeyTile / 8; j += 2) {
      const uint4 weights{pack<T>(top.weigh(scores[j].x), top.weigh(scores[j].y)),
                          pack<T>(bottom.weigh(scores[j].z), bottom.weigh(scores[j].w)),
                          pack<T>(top.weigh(scores[j + 1].x), top.weigh(scores[j + 1].y)),
                          pack<T>(bottom.weigh(scores[j + 1].z), bottom.weigh(scores[j + 1].w))};
#pragma unroll
      for (int i = 0; i < kSize / 8; i += 2) {
        const uint4 values =
            load_matrices_transposed(stages.value(stage, j * 8 + lane % 16, i + lane / 16));
        multiply_add<T>(sums_[i], weights, values.x, values.y);
        multiply_add<T>(sums_[i + 1], weights, values.z, values.w);
      }
    }
  }

  __device__ void store(int split) const {
    const int size = attention_.kv.shape.head_size;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Query& query = queries_[half];
      const float sum = lane_sum(query.sum, 4);
      if (!query.exists) continue;
      const std::ptrdiff_t part =
          (static_cast<std::ptrdiff_t>(query.row) * attention_.heads + query.head) *
              attention_.splits +
          split;
      if (attention_.splits > 1) {
        if (lane_index() % 4 == 0) attention_.split_totals[part] = {query.max, sum};
        if (sum == 0) continue;
      }
      const float scale = sum == 0 ? 0 : 1 / sum;
#pragma unroll
      for (int i = 0; i < kSize / 8; ++i) {
        const int column = i * 8 + lane_index() % 4 * 2;
        const float2 pair =
            half == 0 ? float2{sums_[i].x, sums_[i].y} : float2{sums_[i].z, sums_[i].w};
        if (column >= size) continue;
        if (attention_.splits > 1) {
          *reinterpret_cast<float2*>(attention_.split_values + part * size + column) = pair;
        } else {
          T* out = attention_.out.row<T>(query.row) + (query.head * size + column);
          *reinterpret_cast<std::uint32_t*>(out) = pack<T>(pair.x * scale, pair.y * scale);
        }
      }
    }
  }

 private:
  __device__ std::uint32_t load_pair(const Query& query, int column) const {
    const int size = attention_.kv.shape.head_size;
    if (query.visible == 0 || column >= size) return 0;
    const T* pair = attention_.queries.row<const T>(query.row) + (query.head * size + column);
    return *reinterpret_cast<const std::uint32_t*>(pair);
  }

  __device__ void mask_and_rescale(float4 (&scores)[kKeyTile / 8], int first_key) {
    const float scale =
        std::numbers::log2e_v<float> * rsqrtf(static_cast<float>(attention_.kv.shape.head_size));
    float top_max = -INFINITY;
    float bottom_max = -INFINITY;
#pragma unroll
    for (int j = 0; j < kKeyTile / 8; ++j) {
      const int key = first_key + j * 8 + lane_index() % 4 * 2;
      const auto masked = [&](float score, int half, int next) {
        return key + next < queries_[half].visible ? score * scale : -INFINITY;
      };
      float4& four = scores[j];
      four = {masked(four.x, 0, 0), masked(four.y, 0, 1), masked(four.z, 1, 0),
              masked(four.w, 1, 1)};
      top_max = fmaxf(top_max, fmaxf(four.x, four.y));
      bottom_max = fmaxf(bottom_max, fmaxf(four.z, four.w));
    }
    const float top = queries_[0].raise_max(top_max);
    const float bottom = queries_[1].raise_max(bottom_max);
#pragma unroll
    for (float4& sum : sums_) sum = {sum.x * top, sum.y * top, sum.z * bottom, sum.w * bottom};
  }

  const Attention& attention_;
  Query queries_[2];
  uint4 fragments_[kSize / 16];
  float4 sums_[kSize / 8] = {};
};

// The grid is (split, KV head x query tile, sequence).
template <typename T, int kSize>
__global__ void __launch_bounds__(kThreads)
    attention_kernel(const __grid_constant__ Attention attention) {
  extern __shared__ __align__(128) char tiles[];
  let_next_launch_start();
  wait_for_previous_launch();
  const int split = block_index();
  const int kv_head = static_cast<int>(blockIdx.y) / attention.query_tiles();
  const int first_query = static_cast<int>(blockIdx.y) % attention.query_tiles() * kQueryTile;
  const int sequence = static_cast<int>(blockIdx.z);
  const Span span = attention.spans[sequence];

  const int last_offset = min((first_query + kQueryTile - 1) / attention.group(), span.count - 1);
  const int length =
      first_query / attention.group() < span.count ? attention.visible(span, last_offset) : 0;
  const int keys_per_split = ceil_div(ceil_div(length, kKeyTile), attention.splits) * kKeyTile;
  const int begin = split * keys_per_split;
  const int end = min(length, begin + keys_per_split);

  const KvStages<kSize> stages{shared_address(tiles)};
  if (begin < end) load_tile<T>(attention, stages, 0, span.slot, kv_head, begin, end);
  WarpAttention<T, kSize> warp(attention, span, sequence, kv_head, first_query + warp_index() * 16);
  for (int key = begin, stage = 0; key < end; key += kKeyTile, stage ^= 1) {
    const bool more = key + kKeyTile < end;
    if (more) load_tile<T>(attention, stages, stage ^ 1, span.slot, kv_head, key + kKeyTile, end);
    wait_for_copies<1>(more ? 1 : 0);
    __syncthreads();
    warp.add_tile(stages, stage, key);
    __syncthreads();
  }
  warp.store(split);
}

// A warp for each query: a lane for each split's total, then a lane for every four columns.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    merge_splits_kernel(const __grid_constant__ Attention attention) {
  static_assert(kMaxSplits <= kWarpSize && kMaxGpuHeadSize <= 4 * kWarpSize);
  let_next_launch_start();
  wait_for_previous_launch();
  const int query = block_index() * kWarps + warp_index();
  if (query >= attention.sequences * attention.rows_each * attention.heads) return;
  const int size = attention.kv.shape.head_size;
  const int column = lane_index() * 4;
  const std::ptrdiff_t first_part = static_cast<std::ptrdiff_t>(query) * attention.splits;

  const SplitTotal total = lane_index() < attention.splits
                               ? attention.split_totals[first_part + lane_index()]
                               : SplitTotal{-INFINITY, 0};
  const float max = lane_max(total.max);
  const float weight = total.sum == 0 ? 0 : exp2f(total.max - max);
  const float sum = lane_sum(weight * total.sum);
  const float share = sum == 0 ? 0 : weight / sum;

  constexpr int kAtOnce = 16;
  float4 out{};
  for (int first = 0; first < attention.splits; first += kAtOnce) {
    float4 values[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (__shfl_sync(kAllLanes, share, first + i) == 0 || column >= size) continue;
      values[i] = *reinterpret_cast<const float4*>(attention.split_values +
                                                   (first_part + first + i) * size + column);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      add_scaled(out, values[i], __shfl_sync(kAllLanes, share, first + i));
    }
  }
  if (column >= size) return;
  T* to = attention.out.row<T>(query / attention.heads) + (query % attention.heads * size + column);
  *reinterpret_cast<uint2*>(to) = {pack<T>(out.x, out.y), pack<T>(out.z, out.w)};
}

template <typename T, int kSize>
GpuCode attention_code(const Rank& rank, const Attention& attention) {
  const dim3 blocks(attention.splits, attention.kv.shape.heads * attention.query_tiles(),
                    attention.sequences);
  return kernel_code(rank, attention_kernel<T, kSize>, {blocks, kThreads, KvStages<kSize>::kBytes},
                     attention);
}

}  // namespace

GpuCode attention_on_gpu(const Rank& rank, const Attention& attention) {
  const int size = attention.kv.shape.head_size;
  if (size % 8 != 0 || size > kMaxGpuHeadSize) {
    return refused_on_gpu(concat(
        "head_dim is ", size, ", but the GPU kernels take multiples of 8 up to ", kMaxGpuHeadSize));
  }
  return for_element(attention.dtype, [&](auto element) {
    using T = decltype(element);
    return size <= 64 ? attention_code<T, 64>(rank, attention)
                      : attention_code<T, kMaxGpuHeadSize>(rank, attention);
  });
}

GpuCode merge_splits_on_gpu(const Rank& rank, const Attention& attention) {
  const int queries = attention.sequences * attention.rows_each * attention.heads;
  return for_element(attention.dtype, [&](auto element) {
    return kernel_code(rank, merge_splits_kernel<decltype(element)>,
                       {dim3(ceil_div(queries, kWarps)), kThreads}, attention);
  });
}

}  // namespace draftgraph::kernels
