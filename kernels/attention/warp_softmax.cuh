// The online softmax of one warp's 16 queries, on sums that are laid out as in multiply_add().
#pragma once

#include <numbers>

#include "attention/attention.hpp"
#include "exchange/handover.cuh"

namespace draftgraph::kernels {

// One of the two queries whose sums a lane holds.
struct Query {
  bool exists = false;
  int row = 0;
  int head = 0;
  VisibleKeys visible;
  float max = -INFINITY;
  float sum = 0;  // over this lane's keys only

  // One that does not exist is a copy of the tile's last, which is never stored.
  __device__ static Query of(const Attention& attention, const QueryTile& tile, int index) {
    const int folded = tile.first + min(index, tile.count - 1);
    const int row = quotient(folded, attention.group);
    return {index < tile.count, row, (tile.kv_head - row) * attention.group + folded};
  }
  template <typename T>
  __device__ const T* values(const Attention& attention) const {
    return attention.queries.row<const T>(row) + head * attention.kv.shape.head_size;
  }

  // Takes a tile's best score, and returns the factor for everything summed so far. As in
  // FlashAttention-4, `max` may lag a little, since then few tiles have to rescale the sums.
  __device__ float raise_max(float tile_max) {
    constexpr float kMostLag = 8;
    const float raised = tile_max > max + kMostLag ? tile_max : max;
    const float factor = raised == max ? 1 : power_of_two(max - raised);
    max = raised;
    sum *= factor;
    return factor;
  }
  __device__ float weight_of(float score, float scale = 1) const {
    return power_of_two(fmaf(score, scale, max == -INFINITY ? 0 : -max));
  }
  __device__ void weigh(float& score, float& next, float scale) {
    score = weight_of(score, scale);
    next = weight_of(next, scale);
    sum += score + next;
  }
};

struct KeyRange {
  int begin = 0;
  int end = 0;

  __device__ bool covers(int first_key, int keys) const {
    return first_key >= begin && first_key + keys <= end;
  }
};

inline constexpr int kNotSplit = -1;

// `factors` is for the lane's two queries.
template <int kGroups>
__device__ __forceinline__ void scale_sums(float4 (&sums)[kGroups], float2 factors) {
  if (__all_sync(kAllLanes, factors.x == 1 && factors.y == 1)) return;
#pragma unroll
  for (float4& sum : sums)
    sum = {sum.x * factors.x, sum.y * factors.x, sum.z * factors.y, sum.w * factors.y};
}

// The weights of 16 keys, as the left operand of a product with their values.
template <typename T>
__device__ uint4 as_operand(const float4& near, const float4& far) {
  return {pack<T>(near.x, near.y), pack<T>(near.z, near.w), pack<T>(far.x, far.y),
          pack<T>(far.z, far.w)};
}

class WarpSoftmax {
 public:
  Query queries[2];
  KeyRange seen_by_any;

  __device__ WarpSoftmax(const Attention& attention, const QueryTile& tile, int first_query)
      : attention_(attention),
        first_query_(first_query),
        scale_(std::numbers::log2e_v<float> *
               rsqrtf(static_cast<float>(attention.kv.shape.head_size))) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      queries[half] = Query::of(attention, tile, first_query + half * 8 + lane_ / 4);
      queries[half].visible = attention.visible[queries[half].row];
    }
  }

  // Before the first tile. It waits for the constructor's loads, so others should start first.
  __device__ void find_seen_keys() {
    const VisibleKeys& a = queries[0].visible;
    const VisibleKeys& b = queries[1].visible;
    const int may_hide = (a.hidden | b.hidden) != 0 ? VisibleKeys::kBits : 0;
    seen_by_any = {__reduce_min_sync(kAllLanes, min(a.begin, b.begin)),
                   __reduce_max_sync(kAllLanes, queries[0].exists ? max(a.end, b.end) : 0)};
    seen_by_all_ = {__reduce_max_sync(kAllLanes, max(a.begin, b.begin)),
                    __reduce_min_sync(kAllLanes, min(a.end, b.end) - may_hide)};
  }

  // Bits 8 j and 8 j + 1 are this lane's two keys of group j.
  __device__ std::uint32_t lane_bits(const VisibleKeys& keys, int first_key) const {
    return static_cast<std::uint32_t>(keys.bits_from(first_key + lane_ % 4 * 2));
  }

  // Turns a tile's scores into weights, and returns the factors for the sums so far.
  template <int kGroups>
  __device__ __forceinline__ float2 weigh(float4 (&scores)[kGroups], int first_key) {
    if (!seen_by_all_.covers(first_key, 8 * kGroups)) mask(scores, first_key);
    float top = -INFINITY;
    float bottom = -INFINITY;
#pragma unroll
    for (const float4& four : scores) {
      top = fmaxf(top, fmaxf(four.x, four.y));
      bottom = fmaxf(bottom, fmaxf(four.z, four.w));
    }
    const float2 factors{queries[0].raise_max(lane_max(top, 4) * scale_),
                         queries[1].raise_max(lane_max(bottom, 4) * scale_)};
#pragma unroll
    for (float4& four : scores) {
      queries[0].weigh(four.x, four.y, scale_);
      queries[1].weigh(four.z, four.w, scale_);
    }
    return factors;
  }

  // Writes the result of an item that is kNotSplit, or else hands over its part at `place`. `sums`
  // are the values' columns from `first_column` on, of a head that is padded to kSize.
  template <typename T, int kSize, int kGroups>
  __device__ __forceinline__ void store(const float4 (&sums)[kGroups], int first_column,
                                        int place) const {
    const int size = attention_.kv.shape.head_size;
    const bool is_split = place != kNotSplit;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Query& query = queries[half];
      const float sum = lane_sum(query.sum, 4);
      if (!query.exists) continue;
      const int slab = (first_query_ + half * 8 + lane_ / 4) * ceil_div(kSize, kSlabColumns) +
                       first_column / kSlabColumns;
      const std::ptrdiff_t part = slab * attention_.places() + place;
      if (is_split && first_column % kSlabColumns == 0 && lane_ % 4 == 0) {
        hand_over(attention_.split_totals + 2 * part, float2{query.max, sum});
      }
      const int slab_start = first_column / kSlabColumns * kSlabColumns;
      std::uint32_t* values = attention_.split_values + part * kSlabColumns - slab_start;
      T* out = attention_.out.row<T>(query.row) + query.head * size;
      const float scale = sum == 0 ? 0 : __fdividef(1, sum);
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        const int column = first_column + i * 8 + lane_ % 4 * 2;
        const float2 pair = half == 0 ? float2{sums[i].x, sums[i].y} : float2{sums[i].z, sums[i].w};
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
  template <int kGroups>
  __device__ __forceinline__ void mask(float4 (&scores)[kGroups], int first_key) const {
    std::uint32_t bits[2] = {};
#pragma unroll
    for (int j = 0; j < kGroups; ++j) {
      for (int half = 0; j % 4 == 0 && half < 2; ++half)
        bits[half] = lane_bits(queries[half].visible, first_key + j * 8);
      const auto masked = [&](float score, int half, int next) {
        return (bits[half] >> (j % 4 * 8 + next) & 1) != 0 ? score : -INFINITY;
      };
      float4& four = scores[j];
      four = {masked(four.x, 0, 0), masked(four.y, 0, 1), masked(four.z, 1, 0),
              masked(four.w, 1, 1)};
    }
  }

  const Attention& attention_;
  int lane_ = lane_index();
  int first_query_;
  float scale_;
  KeyRange seen_by_all_;
};

}  // namespace draftgraph::kernels
