// Flash attention on tensor cores, for one warp and 16 of an item's queries.
#pragma once

#include <numbers>

#include "attention/kv_tile.cuh"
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

inline constexpr int kNotSplit = -1;

// It scores all of a tile's keys, and sums `kColumns` of their values from `first_column` on.
template <typename T, typename Tile, int kColumns>
class WarpAttention {
 public:
  __device__ WarpAttention(const Attention& attention, const QueryTile& tile, int first_query,
                           int first_column)
      : attention_(attention),
        first_query_(first_query),
        first_column_(first_column),
        scale_(std::numbers::log2e_v<float> *
               rsqrtf(static_cast<float>(attention.kv.shape.head_size))) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // One that does not exist is a copy of the last, which is never stored.
      const int index = first_query + half * 8 + lane_ / 4;
      const int folded = tile.first + min(index, tile.count - 1);
      const int row = quotient(folded, attention.group);
      queries_[half] = {index < tile.count, row, (tile.kv_head - row) * attention.group + folded,
                        attention.visible[row]};
    }
    const VisibleKeys& a = queries_[0].visible;
    const VisibleKeys& b = queries_[1].visible;
    const int may_hide = (a.hidden | b.hidden) != 0 ? VisibleKeys::kBits : 0;
    seen_by_any_ = {__reduce_min_sync(kAllLanes, min(a.begin, b.begin)),
                    first_query < tile.count ? __reduce_max_sync(kAllLanes, max(a.end, b.end)) : 0};
    seen_by_all_ = {__reduce_max_sync(kAllLanes, max(a.begin, b.begin)),
                    __reduce_min_sync(kAllLanes, min(a.end, b.end) - may_hide)};
  }

  // Apart from the constructor, which reads only the plan and so need not wait for the queries.
  __device__ void load_queries() {
    const std::uint32_t* top = pairs_of(queries_[0]);
    const std::uint32_t* bottom = pairs_of(queries_[1]);
    const int size = attention_.kv.shape.head_size;
#pragma unroll
    for (int i = 0; i < Tile::kSize / 16; ++i) {
      const bool near = i * 16 < size;
      const bool far = i * 16 + 8 < size;
      const int at = i * 8;
      fragments_[i] = {near ? top[at] : 0, near ? bottom[at] : 0, far ? top[at + 4] : 0,
                       far ? bottom[at + 4] : 0};
    }
  }

  __device__ void add_tile(const Tile& tile, int first_key) {
    if (first_key >= seen_by_any_.end) return;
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
    if (!seen_by_all_.covers_tile(first_key)) mask(scores, first_key);
    rescale(scores);
    if (seen_by_any_.covers_tile(first_key)) {
      add_values<false>(tile, scores, 0);
    } else {
      add_values<true>(tile, scores, lane_bits({seen_by_any_.begin, seen_by_any_.end}, first_key));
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

  // Writes the result of an item that is kNotSplit, or else hands over its part at `place`.
  __device__ void store(int place) const {
    const int size = attention_.kv.shape.head_size;
    const bool is_split = place != kNotSplit;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Query& query = queries_[half];
      const float sum = lane_sum(query.sum, 4);
      if (!query.exists) continue;
      const int slab =
          (first_query_ + half * 8 + lane_ / 4) * kSlabs + first_column_ / kSlabColumns;
      const std::ptrdiff_t part = slab * attention_.places() + place;
      if (is_split && first_column_ % kSlabColumns == 0 && lane_ % 4 == 0) {
        hand_over(attention_.split_totals + 2 * part, float2{query.max, sum});
      }
      const int slab_start = first_column_ / kSlabColumns * kSlabColumns;
      std::uint32_t* values = attention_.split_values + part * kSlabColumns - slab_start;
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

  static constexpr int kSlabs = ceil_div(Tile::kSize, kSlabColumns);
  using Bits = std::conditional_t<Tile::kKeys <= 32, std::uint32_t, std::uint64_t>;

  struct KeyRange {
    int begin = 0;
    int end = 0;

    __device__ bool covers_tile(int first_key) const {
      return first_key >= begin && first_key + Tile::kKeys <= end;
    }
  };

  // Bits 8 j and 8 j + 1 are this lane's two keys of group j.
  __device__ Bits lane_bits(const VisibleKeys& keys, int first_key) const {
    return static_cast<Bits>(keys.bits_from(first_key + lane_ % 4 * 2));
  }

  __device__ const std::uint32_t* pairs_of(const Query& query) const {
    const T* head =
        attention_.queries.row<const T>(query.row) + query.head * attention_.kv.shape.head_size;
    return reinterpret_cast<const std::uint32_t*>(head) + lane_ % 4;
  }

  __device__ void mask(float4 (&scores)[kGroups], int first_key) const {
    const Bits bits[2] = {lane_bits(queries_[0].visible, first_key),
                          lane_bits(queries_[1].visible, first_key)};
#pragma unroll
    for (int j = 0; j < kGroups; ++j) {
      const auto masked = [&](float score, int half, int next) {
        return (bits[half] >> (j * 8 + next) & 1) != 0 ? score : -INFINITY;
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

  // Outside the keys that are seen a page may hold anything, and zero times NaN is NaN. So with
  // `kPartial`, only the values of the `live` keys count.
  template <bool kPartial>
  __device__ void add_values(const Tile& tile, const float4 (&scores)[kGroups], Bits live) {
    Query& top = queries_[0];
    Query& bottom = queries_[1];
    const auto live_bits = [&](int group) -> std::uint32_t {
      if (!kPartial) return 0xffffffff;
      const auto two = static_cast<std::uint32_t>(live >> group * 8);
      return (two & 1) * 0xffff | (two >> 1 & 1) * 0xffff0000;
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
  int first_query_;
  int first_column_;
  float scale_;
  KeyRange seen_by_any_;
  KeyRange seen_by_all_;
  Query queries_[2];
  uint4 fragments_[Tile::kSize / 16] = {};
  float4 sums_[kColumns / 8] = {};
};

}  // namespace draftgraph::kernels
