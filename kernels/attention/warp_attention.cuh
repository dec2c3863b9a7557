// Flash attention on tensor cores, for one warp and 16 of an item's queries.
#pragma once

#include "attention/kv_tile.cuh"
#include "attention/warp_softmax.cuh"

namespace draftgraph::kernels {

// It scores all of a tile's keys, and sums `kColumns` of their values from `first_column` on.
template <typename T, typename Tile, int kColumns>
class WarpAttention {
 public:
  __device__ WarpAttention(const Attention& attention, const QueryTile& tile, int first_query,
                           int first_column)
      : attention_(attention),
        first_column_(first_column),
        softmax_(attention, tile, first_query) {}

  // Apart from the constructor, which reads only the plan and so need not wait for the queries.
  __device__ void load_queries() {
    const std::uint32_t* top = pairs_of(softmax_.queries[0]);
    const std::uint32_t* bottom = pairs_of(softmax_.queries[1]);
    const int size = attention_.kv.shape.head_size;
#pragma unroll
    for (int i = 0; i < Tile::kSize / 16; ++i) {
      const bool near = i * 16 < size;
      const bool far = i * 16 + 8 < size;
      const int at = i * 8;
      fragments_[i] = {near ? top[at] : 0, near ? bottom[at] : 0, far ? top[at + 4] : 0,
                       far ? bottom[at + 4] : 0};
    }
    softmax_.find_seen_keys();
  }

  __device__ void add_tile(const Tile& tile, int first_key) {
    const KeyRange& seen = softmax_.seen_by_any;
    if (first_key >= seen.end) return;
    float4 scores[kGroups] = {};
#pragma unroll
    for (int i = 0; i < Tile::kSize / 16; ++i) {
      // Neighbouring products add to different sums, or each would wait for the one before.
#pragma unroll
      for (int j = 0; j < kGroups; j += 2) {
        const uint4 keys =
            load_matrices(tile.key(j * 8 + lane_ / 16 * 8 + lane_ % 8, i * 2 + lane_ / 8 % 2));
        multiply_add<T>(scores[j], fragments_[i], keys.x, keys.y);
        multiply_add<T>(scores[j + 1], fragments_[i], keys.z, keys.w);
      }
    }
    scale_sums(sums_, softmax_.weigh(scores, first_key));
    if (seen.covers(first_key, Tile::kKeys)) {
      add_values<false>(tile, scores, first_key);
    } else {
      add_values<true>(tile, scores, first_key);
    }
  }

  // Two warps with the same queries and columns, but other keys, join their sums through shared
  // memory: `words` has kColumns / 8 for each lane, and `totals` 8.
  __device__ void give(float4* words, float4* totals) const {
    const auto& [top, bottom] = softmax_.queries;
#pragma unroll
    for (int i = 0; i < kColumns / 8; ++i) words[i * kWarpSize + lane_] = sums_[i];
    const float4 mine{top.max, lane_sum(top.sum, 4), bottom.max, lane_sum(bottom.sum, 4)};
    if (lane_ % 4 == 0) totals[lane_ / 4] = mine;
  }
  __device__ void take(const float4* words, const float4* totals) {
    auto& [top, bottom] = softmax_.queries;
    const float4 theirs = totals[lane_ / 4];
    scale_sums(sums_, {top.raise_max(theirs.x), bottom.raise_max(theirs.z)});
    const float their_top = top.weight_of(theirs.x);
    const float their_bottom = bottom.weight_of(theirs.z);
    if (lane_ % 4 == 0) {
      top.sum += theirs.y * their_top;
      bottom.sum += theirs.w * their_bottom;
    }
#pragma unroll
    for (int i = 0; i < kColumns / 8; ++i) {
      const float4 more = words[i * kWarpSize + lane_];
      float4& sum = sums_[i];
      sum = {sum.x + more.x * their_top, sum.y + more.y * their_top, sum.z + more.z * their_bottom,
             sum.w + more.w * their_bottom};
    }
  }

  __device__ void store(int place) const {
    softmax_.store<T, Tile::kSize>(sums_, first_column_, place);
  }

 private:
  static constexpr int kGroups = Tile::kKeys / 8;

  __device__ const std::uint32_t* pairs_of(const Query& query) const {
    return reinterpret_cast<const std::uint32_t*>(query.values<T>(attention_)) + lane_ % 4;
  }

  // Outside the keys that are seen a page may hold anything, and zero times NaN is NaN. So with
  // `kPartial`, only the values of those keys count.
  template <bool kPartial>
  __device__ void add_values(const Tile& tile, const float4 (&weights)[kGroups], int first_key) {
    const VisibleKeys seen{softmax_.seen_by_any.begin, softmax_.seen_by_any.end};
    const auto live_bits = [&](int group) -> std::uint32_t {
      if (!kPartial) return 0xffffffff;
      const std::uint32_t two =
          softmax_.lane_bits(seen, first_key + group / 4 * 32) >> group % 4 * 8;
      return (two & 1) * 0xffff | (two >> 1 & 1) * 0xffff0000;
    };
#pragma unroll
    for (int j = 0; j < kGroups; j += 2) {
      const uint4 operand = as_operand<T>(weights[j], weights[j + 1]);
      const std::uint32_t near = live_bits(j);
      const std::uint32_t far = live_bits(j + 1);
#pragma unroll
      for (int i = 0; i < kColumns / 8; i += 2) {
        const uint4 values = load_matrices_transposed(
            tile.value(j * 8 + lane_ % 16, first_column_ / 8 + i + lane_ / 16));
        multiply_add<T>(sums_[i], operand, values.x & near, values.y & far);
        multiply_add<T>(sums_[i + 1], operand, values.z & near, values.w & far);
      }
    }
  }

  const Attention& attention_;
  int lane_ = lane_index();
  int first_column_;
  WarpSoftmax softmax_;
  uint4 fragments_[Tile::kSize / 16] = {};
  float4 sums_[kColumns / 8] = {};
};

}  // namespace draftgraph::kernels
