// Flash attention on tensor cores, for one warp and 16 queries. The query heads that share a KV
// head are folded into rows, so K and V are read once for all of them.
#pragma once

#include <numbers>

#include "attention/attention.hpp"
#include "core/tma.cuh"
#include "exchange/handover.cuh"

namespace draftgraph::kernels {

// Some keys of one head in shared memory. A box is some columns of a page's K and then of its V,
// which are neighbours in the pool too, so one copy brings both.
template <int kHeadSize, int kKeyCount>
struct KvTile {
  static constexpr int kSize = kHeadSize;
  static constexpr int kKeys = kKeyCount;
  static constexpr int kPages = kKeys / kPageTokens;
  static constexpr int kBoxes = kSize / kBoxWidth;
  static constexpr int kBoxBytes = 2 * kPageTokens * kBoxRowBytes;
  static constexpr int kBytes = kPages * kBoxes * kBoxBytes;

  std::uint32_t base;

  __device__ std::uint32_t key(unsigned row, unsigned chunk) const {
    const unsigned box = row / kPageTokens * kBoxes + chunk / 8;
    return box_address(base + box * kBoxBytes, row % kPageTokens, chunk % 8);
  }
  __device__ std::uint32_t value(unsigned row, unsigned chunk) const {
    return key(row, chunk) + kBoxBytes / 2;
  }
};

// Some consecutive folded queries of one sequence and KV head.
struct QueryTile {
  int sequence = 0;
  int kv_head = 0;
  int first = 0;

  // How many keys the farthest-seeing of `count` of them sees.
  __device__ int length(const Attention& attention, const Span& span, int count) const {
    const int group = attention.group();
    if (quotient(first, group) >= span.count) return 0;
    return attention.visible(span, min(quotient(first + count - 1, group), span.count - 1));
  }
};

// One of the two queries whose sums a lane holds.
struct Query {
  bool exists = false;
  int row = 0;
  int head = 0;
  int visible = 0;
  float max = -INFINITY;
  float sum = 0;  // over this lane's keys only

  // Takes a tile's best score, and returns the factor for everything summed so far.
  __device__ float raise_max(float tile_max) {
    const float raised = fmaxf(max, tile_max);
    const float factor = raised == max ? 1 : power_of_two(max - raised);
    max = raised;
    sum *= factor;
    return factor;
  }
  __device__ float weight_of(float score) const {
    return power_of_two(score - (max == -INFINITY ? 0 : max));
  }
  __device__ float weigh(float score) {
    const float weight = weight_of(score);
    sum += weight;
    return weight;
  }
};

inline constexpr int kWholeContext = -1;

// It scores all of a tile's keys, and sums `kColumns` of their values from `first_column` on.
template <typename T, typename Tile, int kColumns>
class WarpAttention {
 public:
  __device__ WarpAttention(const Attention& attention, const Span& span, const QueryTile& tile,
                           int first_column)
      : attention_(attention),
        first_column_(first_column),
        scale_(std::numbers::log2e_v<float> *
               rsqrtf(static_cast<float>(attention.kv.shape.head_size))) {
    const int group = attention.group();
    const int first_row = attention.first_row(tile.sequence);
    const int rows = attention.row_count(tile.sequence);
    int offsets[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int folded = tile.first + half * 8 + lane_ / 4;
      offsets[half] = quotient(folded, group);
      queries_[half] = {offsets[half] < rows, first_row + offsets[half],
                        tile.kv_head * group + modulo(folded, group)};
    }
    const std::uint32_t* top = pairs_of(queries_[0]);
    const std::uint32_t* bottom = pairs_of(queries_[1]);
    const int size = attention.kv.shape.head_size;
#pragma unroll
    for (int i = 0; i < Tile::kSize / 16; ++i) {
      const bool near = i * 16 < size;
      const bool far = i * 16 + 8 < size;
      const int at = i * 8;
      fragments_[i] = {near ? top[at] : 0, near ? bottom[at] : 0, far ? top[at + 4] : 0,
                       far ? bottom[at + 4] : 0};
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (queries_[half].exists) queries_[half].visible = attention.visible(span, offsets[half]);
    }
    most_visible_ = __reduce_max_sync(kAllLanes, max(queries_[0].visible, queries_[1].visible));
    least_visible_ = __reduce_min_sync(kAllLanes, min(queries_[0].visible, queries_[1].visible));
  }

  __device__ void add_tile(const Tile& tile, int first_key) {
    if (first_key >= most_visible_) return;
    float4 scores[kGroups] = {};
#pragma unroll
    for (int i = 0; i < Tile::kSize / 16; i += 2) {
#pragma unroll
      for (int j = 0; j < kGroups; ++j) {
        const uint4 keys = load_matrices(tile.key(j * 8 + lane_ % 8, i * 2 + lane_ / 8));
        multiply_add<T>(scores[j], fragments_[i], keys.x, keys.y);
        multiply_add<T>(scores[j], fragments_[i + 1], keys.z, keys.w);
      }
    }
    if (first_key + Tile::kKeys > least_visible_) mask(scores, first_key);
    if (first_key < attention_.first_visible() && lane_ % 4 == 0) {
      scores[0].x = scores[0].z = -INFINITY;
    }
    rescale(scores);
    if (first_key + Tile::kKeys > most_visible_) {
      add_values<true>(tile, scores, most_visible_ - first_key);
    } else {
      add_values<false>(tile, scores, Tile::kKeys);
    }
  }

  // Two warps with the same queries and columns, but other keys, join their sums through shared
  // memory: `words` has kColumns / 8 for each lane, and `totals` 8.
  __device__ void give(float4* words, float4* totals) const {
#pragma unroll
    for (int i = 0; i < kColumns / 8; ++i) words[i * kWarpSize + lane_] = sums_[i];
    const float4 mine{queries_[0].max, lane_sum(queries_[0].sum, 4), queries_[1].max,
                      lane_sum(queries_[1].sum, 4)};
    if (lane_ % 4 == 0) totals[lane_ / 4] = mine;
  }
  __device__ void take(const float4* words, const float4* totals) {
    const float4 theirs = totals[lane_ / 4];
    const float top = queries_[0].raise_max(theirs.x);
    const float bottom = queries_[1].raise_max(theirs.z);
    const float their_top = queries_[0].weight_of(theirs.x);
    const float their_bottom = queries_[1].weight_of(theirs.z);
    if (lane_ % 4 == 0) {
      queries_[0].sum += theirs.y * their_top;
      queries_[1].sum += theirs.w * their_bottom;
    }
#pragma unroll
    for (int i = 0; i < kColumns / 8; ++i) {
      const float4 more = words[i * kWarpSize + lane_];
      float4& sum = sums_[i];
      sum = {sum.x * top + more.x * their_top, sum.y * top + more.y * their_top,
             sum.z * bottom + more.z * their_bottom, sum.w * bottom + more.w * their_bottom};
    }
  }

  // Writes the result if it has seen kWholeContext. Otherwise hands over its first query at
  // `place`.
  __device__ void store(int place) const {
    const int size = attention_.kv.shape.head_size;
    const bool is_split = place != kWholeContext;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Query& query = queries_[half];
      const float sum = lane_sum(query.sum, 4);
      if (!query.exists) continue;
      const std::ptrdiff_t part = place + (half * 8 + lane_ / 4) * attention_.handover_places();
      if (is_split && first_column_ == 0 && lane_ % 4 == 0) {
        hand_over(attention_.split_totals + 2 * part, float2{query.max, sum});
      }
      std::uint32_t* values = attention_.split_values + part * size;
      T* out = attention_.out.row<T>(query.row) + query.head * size;
      const float scale = sum == 0 ? 0 : __fdividef(1, sum);
#pragma unroll
      for (int i = 0; i < kColumns / 8; ++i) {
        const int column = first_column_ + i * 8 + lane_ % 4 * 2;
        const float2 pair =
            half == 0 ? float2{sums_[i].x, sums_[i].y} : float2{sums_[i].z, sums_[i].w};
        if (column >= size) continue;
        if (is_split) {
          hand_over(values + column, pair);
        } else {
          *reinterpret_cast<std::uint32_t*>(out + column) =
              sum == 0 ? 0 : pack<T>(pair.x * scale, pair.y * scale);
        }
      }
    }
  }

 private:
  static constexpr int kGroups = Tile::kKeys / 8;

  // A query that does not exist sees no key, so any row will do for it.
  __device__ const std::uint32_t* pairs_of(const Query& query) const {
    const T* head = attention_.queries.row<const T>(query.exists ? query.row : 0) +
                    query.head * attention_.kv.shape.head_size;
    return reinterpret_cast<const std::uint32_t*>(head) + lane_ % 4;
  }

  __device__ void mask(float4 (&scores)[kGroups], int first_key) const {
#pragma unroll
    for (int j = 0; j < kGroups; ++j) {
      const int key = first_key + j * 8 + lane_ % 4 * 2;
      const auto masked = [&](float score, int half, int next) {
        return key + next < queries_[half].visible ? score : -INFINITY;
      };
      float4& four = scores[j];
      four = {masked(four.x, 0, 0), masked(four.y, 0, 1), masked(four.z, 1, 0),
              masked(four.w, 1, 1)};
    }
  }

  __device__ void rescale(float4 (&scores)[kGroups]) {
    float top_max = -INFINITY;
    float bottom_max = -INFINITY;
#pragma unroll
    for (float4& four : scores) {
      four = {four.x * scale_, four.y * scale_, four.z * scale_, four.w * scale_};
      top_max = fmaxf(top_max, fmaxf(four.x, four.y));
      bottom_max = fmaxf(bottom_max, fmaxf(four.z, four.w));
    }
    const float top = queries_[0].raise_max(lane_max(top_max, 4));
    const float bottom = queries_[1].raise_max(lane_max(bottom_max, 4));
#pragma unroll
    for (float4& sum : sums_) sum = {sum.x * top, sum.y * top, sum.z * bottom, sum.w * bottom};
  }

  // Past its last key a page holds whatever an earlier request left, and zero times NaN is NaN.
  template <bool kPartial>
  __device__ void add_values(const Tile& tile, const float4 (&scores)[kGroups], int keys) {
    Query& top = queries_[0];
    Query& bottom = queries_[1];
    const auto live_bits = [&](int group) -> std::uint32_t {
      const int left = keys - (group * 8 + lane_ % 4 * 2);
      return !kPartial || left > 1 ? 0xffffffff : left == 1 ? 0xffff : 0;
    };
#pragma unroll
    for (int j = 0; j < kGroups; j += 2) {
      const uint4 weights{pack<T>(top.weigh(scores[j].x), top.weigh(scores[j].y)),
                          pack<T>(bottom.weigh(scores[j].z), bottom.weigh(scores[j].w)),
                          pack<T>(top.weigh(scores[j + 1].x), top.weigh(scores[j + 1].y)),
                          pack<T>(bottom.weigh(scores[j + 1].z), bottom.weigh(scores[j + 1].w))};
      const std::uint32_t near = live_bits(j);
      const std::uint32_t far = live_bits(j + 1);
#pragma unroll
      for (int i = 0; i < kColumns / 8; i += 2) {
        const uint4 values = load_matrices_transposed(
            tile.value(j * 8 + lane_ % 16, first_column_ / 8 + i + lane_ / 16));
        multiply_add<T>(sums_[i], weights, values.x & near, values.y & far);
        multiply_add<T>(sums_[i + 1], weights, values.z & near, values.w & far);
      }
    }
  }

  const Attention& attention_;
  int lane_ = lane_index();
  int first_column_;
  float scale_;
  int most_visible_ = 0;
  int least_visible_ = 0;
  Query queries_[2];
  uint4 fragments_[Tile::kSize / 16] = {};
  float4 sums_[kColumns / 8] = {};
};

}  // namespace draftgraph::kernels
