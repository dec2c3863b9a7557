// Attention for a few rows of each sequence, as a stage of a pipeline. K and V flow through the
// ring like weights: the early loader fetches the context, and the late one the slots with this
// pass's own rows. A block takes 32 queries and one split of the context. Two teams of warps take
// its slots in turn, and within a team the warps halve the queries and the values' columns. Splits
// are then handed over to one warp for each query.
#pragma once

#include "device/stage_gate.cuh"
#include "device/warp_attention.cuh"
#include "support/logits.hpp"

namespace draftgraph::kernels {

inline constexpr int kTeamWarps = kMathWarps / 2;
inline constexpr int kColumnParts = kTeamWarps * 16 / kStageQueries;

// Calls visit(Tile{}) with the tile that fills a slot.
template <typename Visit>
__device__ __forceinline__ void with_slot_tile(const Attention& attention, const Visit& visit) {
  using Small = KvTile<64, 64>;
  using Large = KvTile<kMaxGpuHeadSize, 32>;
  static_assert(Small::kBytes == kSlotStreamBytes && Large::kBytes == kSlotStreamBytes);
  if (attention.kv.shape.head_size <= Small::kSize) {
    visit(Small{});
  } else {
    visit(Large{});
  }
}

struct AttentionItem {
  QueryTile queries;
  int split;
  Span span;

  __device__ AttentionItem(const Attention& attention, int index)
      : split(modulo(index, attention.splits)) {
    const int tiles = attention.query_tiles(kStageQueries);
    const int tile = quotient(index, attention.splits);
    const int head = quotient(tile, tiles);
    const int kv_heads = attention.kv.shape.heads;
    queries = {quotient(head, kv_heads), modulo(head, kv_heads),
               modulo(tile, tiles) * kStageQueries};
    span = attention.spans[queries.sequence];
  }

  // The split's keys, in whole tiles.
  struct Keys {
    int begin;
    int end;
  };
  template <typename Tile>
  __device__ Keys keys(const Attention& attention) const {
    const int tiles = ceil_div(queries.length(attention, span, kStageQueries), Tile::kKeys);
    const int each = quotient_up(tiles, attention.splits);
    return {split * each * Tile::kKeys, min(tiles, (split + 1) * each) * Tile::kKeys};
  }
};

template <typename Tile>
__device__ __forceinline__ void load_keys(const Attention& attention, const TensorMap& map,
                                          Loader& loader) {
  const std::uint64_t policy = evict_first_policy();
  const int items = attention.stage_items() * attention.splits;
  bool begun = false;
#pragma unroll 1
  for (int index = block_index(); index < items; index += block_count()) {
    const AttentionItem item(attention, index);
    const auto [begin, end] = item.keys<Tile>(attention);
    int lane_row = 0;  // a lane looks up each of the next 32 pages
#pragma unroll 1
    for (int key = begin; key < end; key += Tile::kKeys) {
      const int first_lane = (key - begin) / kPageTokens % kWarpSize;
      if (first_lane == 0) {
        const std::ptrdiff_t row =
            attention.kv.key_row(item.span.slot, key / kPageTokens + lane_index(), attention.layer);
        lane_row = row < 0 ? -2 * kPageTokens : static_cast<int>(row);  // outside, so zeros
      }
      if (!std::exchange(begun, true)) loader.begin_stage();
      const bool mine = (key + Tile::kKeys > item.span.start) == (loader.role == kLateLoader);
      if (loader.ring.begin_fill(loader.role) && mine) {
#pragma unroll 1
        for (int box = 0; box < Tile::kPages * Tile::kBoxes; ++box) {
          const int page = box / Tile::kBoxes;
          const int column = box % Tile::kBoxes * kBoxWidth;
          const int row = __shfl_sync(kAllLanes, lane_row, first_lane + page);
          const std::uint32_t offset = Tile{0}.key(page * kPageTokens, column / 8);
          loader.ring.fetch(loader.role, offset, map, {row, item.queries.kv_head, column}, policy);
          loader.ring.fetch(loader.role, offset + Tile::kBytes / 2, map,
                            {row + kPageTokens, item.queries.kv_head, column}, policy);
        }
      }
      loader.ring.end_fill(loader.role, mine ? Tile::kBytes : 0);
    }
  }
  if (!begun) loader.begin_stage();
}

__device__ __forceinline__ void load_attention(const Attention& attention, const TensorMap& map,
                                               Loader& loader) {
  with_slot_tile(attention, [&](auto tile) { load_keys<decltype(tile)>(attention, map, loader); });
}

template <typename T, typename Tile>
__device__ __forceinline__ void attend_to_keys(const Attention& attention, Ring& ring) {
  constexpr int kColumns = Tile::kSize / kColumnParts;
  const int items = attention.stage_items() * attention.splits;
  if (block_index() >= items) MathGate::wait();
  for (int index = block_index(); index < items; index += block_count()) {
    const AttentionItem item(attention, index);
    const auto [begin, end] = item.keys<Tile>(attention);
    QueryTile mine = item.queries;
    const int team = uniform_warp_index() / kTeamWarps;
    const int member = uniform_warp_index() % kTeamWarps;
    mine.first += member / kColumnParts * 16;
    if (index == block_index()) MathGate::wait();
    WarpAttention<T, Tile, kColumns> warp(attention, item.span, mine,
                                          member % kColumnParts * kColumns);
#pragma unroll 1
    for (int key = begin, turn = 0; key < end; key += Tile::kKeys, turn ^= 1) {
      ring.drain([&](std::uint32_t slot) {
        if (turn == team) warp.add_tile(Tile{slot}, key);
        if (key + Tile::kKeys < end || key == begin) return;
        // The last slot, once it has been read, is where the teams meet.
        float4* words = static_cast<float4*>(__cvta_shared_to_generic(slot)) +
                        std::ptrdiff_t{member} * kColumns / 8 * kWarpSize;
        float4* totals = math_scratch() + std::ptrdiff_t{member} * 8;
        meet_at<kMathOnly, kMathThreads>();
        if (team == 1) warp.give(words, totals);
        meet_at<kMathOnly, kMathThreads>();
        if (team == 0) warp.take(words, totals);
        fence_shared_for_copies();
      });
    }
    if (team == 0) warp.store(item.split);
  }
}

// By one warp: a lane for each split's total, then a lane for every four columns.
template <typename T, int kAtOnce>
__device__ __forceinline__ void merge_splits(const Attention& attention, const GridSync& sync,
                                             int query) {
  static_assert(kMaxSplits <= kWarpSize && kMaxGpuHeadSize <= 4 * kWarpSize);
  const int splits = attention.splits;
  const int size = attention.kv.shape.head_size;
  const int lane = lane_index();
  const int column = lane * 4;
  uint2* totals = reinterpret_cast<uint2*>(attention.split_totals) + (query * splits + lane);
  uint2 total = lane < splits ? uint2{} : uint2{sealed(-INFINITY), sealed(0)};
  float4 out{};
#pragma unroll 1
  for (int first = 0; first < splits; first += kAtOnce) {
    HandedFours<kAtOnce> values(attention.split_values + ((query * splits + first) * size + column),
                                size, column < size ? splits - first : 0);
    take_over(sync, [&](const auto& visit) {
      values.for_each(visit);
      if (first == 0 && lane < splits) visit(totals, total);
    });
    const float max =
        from_ordered_bits(__reduce_max_sync(kAllLanes, ordered_bits(unsealed(total.x))));
    const float weight = unsealed(total.y) == 0 ? 0 : power_of_two(unsealed(total.x) - max);
    const float sum = lane_sum(weight * unsealed(total.y));
    const float share = sum == 0 ? 0 : __fdividef(weight, sum);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      add_scaled(out, values[i], __shfl_sync(kAllLanes, share, first + i));
    }
  }
  store_four(attention.out.row<T>(quotient(query, attention.heads)) +
                 (modulo(query, attention.heads) * size + column),
             size - column, out);
}

template <typename T>
__device__ __forceinline__ void run_attention(const Attention& attention, const GridSync& sync,
                                              Ring& ring) {
  with_slot_tile(attention, [&](auto tile) { attend_to_keys<T, decltype(tile)>(attention, ring); });
  if (attention.splits == 1) return;
  for (int query = uniform_warp_index() * block_count() + block_index();
       query < attention.query_count(); query += kMathWarps * block_count()) {
    if (attention.splits <= 4) {
      merge_splits<T, 4>(attention, sync, query);
    } else {
      merge_splits<T, 16>(attention, sync, query);
    }
  }
}

}  // namespace draftgraph::kernels
