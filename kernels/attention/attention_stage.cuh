// Attention for a few rows of each sequence, as a stage of a pipeline. K and V flow through the
// ring like weights: the early loader fetches the context, and the late one the slots with this
// pass's own rows. An item is 32 queries of one sequence and KV head, and a block takes an equal
// run of the items' contexts. Two teams of warps take its slots in turn, and within a team the
// warps halve the queries and the values' columns. An item that spans blocks is then handed over,
// to one warp for each query.
#pragma once

#include "attention/warp_attention.cuh"
#include "pipeline/stage_gate.cuh"
#include "pipeline/stream_k.cuh"
#include "sampling/logits.hpp"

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

__device__ inline EvenSplit split_of(const Attention& attention) {
  return {attention.stage_items(), attention.slices, attention.blocks};
}

// The KV head varies slowest, so the heads of one token, which are neighbours in memory, are read
// by different blocks at about the same time.
__device__ inline QueryTile queries_of(const Attention& attention, int item) {
  const int tiles = attention.query_tiles(kStageQueries);
  const int pair = quotient(item, attention.sequences);
  return {modulo(item * attention.sequence_step, attention.sequences), quotient(pair, tiles),
          modulo(pair, tiles) * kStageQueries};
}

// Where a block hands over one of an item's queries. An item's blocks follow each other, and the
// next item starts no earlier than this one ends, so no two share a place.
__device__ inline int handover_place(const Attention& attention, int query, int first_block,
                                     int block) {
  return query * attention.handover_places() + first_block + block;
}

// Some slices of an item's keys, in whole tiles.
template <typename Tile>
struct ItemPart {
  QueryTile queries;
  Span span;
  int begin;
  int end;

  __device__ ItemPart(const Attention& attention, int item, int first_slice, int end_slice)
      : queries(queries_of(attention, item)), span(attention.spans[queries.sequence]) {
    const int tiles = ceil_div(queries.length(attention, span, kStageQueries), Tile::kKeys);
    begin = quotient(first_slice * tiles, attention.slices) * Tile::kKeys;
    end = quotient(end_slice * tiles, attention.slices) * Tile::kKeys;
  }
};

template <typename Tile>
__device__ __forceinline__ void load_keys(const Attention& attention, const TensorMap& map,
                                          Loader& loader) {
  const std::uint64_t policy = evict_first_policy();
  bool begun = false;
  split_of(attention).for_each_part([&](int item, int first_slice, int end_slice) {
    const auto [queries, span, begin, end] =
        ItemPart<Tile>(attention, item, first_slice, end_slice);
    int lane_row = 0;  // a lane looks up each of the next 32 pages
#pragma unroll 1
    for (int key = begin; key < end; key += Tile::kKeys) {
      const int first_lane = (key - begin) / kPageTokens % kWarpSize;
      if (first_lane == 0) {
        const std::ptrdiff_t row =
            attention.kv.key_row(span.slot, key / kPageTokens + lane_index(), attention.layer);
        lane_row = row < 0 ? -2 * kPageTokens : static_cast<int>(row);  // outside, so zeros
      }
      if (!std::exchange(begun, true)) loader.begin_stage();
      const bool mine = (key + Tile::kKeys > span.start) == (loader.role == kLateLoader);
      if (loader.ring.begin_fill(loader.role) && mine) {
#pragma unroll
        for (int box = 0; box < Tile::kPages * Tile::kBoxes; ++box) {
          const int page = box / Tile::kBoxes;
          const int column = box % Tile::kBoxes * kBoxWidth;
          const int row = __shfl_sync(kAllLanes, lane_row, first_lane + page);
          loader.ring.fetch(loader.role, box * Tile::kBoxBytes, map, {row, queries.kv_head, column},
                            policy);
        }
      }
      loader.ring.end_fill(loader.role, mine ? Tile::kBytes : 0);
    }
  });
  if (!begun) loader.begin_stage();
}

__device__ __forceinline__ void load_attention(const Attention& attention, const TensorMap& map,
                                               Loader& loader) {
  with_slot_tile(attention, [&](auto tile) { load_keys<decltype(tile)>(attention, map, loader); });
}

template <typename T, typename Tile>
__device__ __forceinline__ void attend_to_keys(const Attention& attention, Ring& ring) {
  constexpr int kColumns = Tile::kSize / kColumnParts;
  const EvenSplit split = split_of(attention);
  bool begun = false;
  split.for_each_part([&](int item, int first_slice, int end_slice) {
    const ItemPart<Tile> part(attention, item, first_slice, end_slice);
    const int team = uniform_warp_index() / kTeamWarps;
    const int member = uniform_warp_index() % kTeamWarps;
    const int first_query = member / kColumnParts * 16;
    QueryTile mine = part.queries;
    mine.first += first_query;
    const int place =
        end_slice - first_slice == attention.slices
            ? kWholeContext
            : handover_place(attention, first_query, split.first_block(item), block_index());
    if (!std::exchange(begun, true)) MathGate::wait();
    WarpAttention<T, Tile, kColumns> warp(attention, part.span, mine,
                                          member % kColumnParts * kColumns);
#pragma unroll 1
    for (int key = part.begin, turn = 0; key < part.end; key += Tile::kKeys, turn ^= 1) {
      ring.drain([&](std::uint32_t slot) {
        if (turn == team) warp.add_tile(Tile{slot}, key);
        if (key + Tile::kKeys < part.end || key == part.begin) return;
        // The last slot, once it has been read, is where the teams meet.
        float4* words = static_cast<float4*>(__cvta_shared_to_generic(slot)) +
                        std::ptrdiff_t{member} * kColumns / 8 * kWarpSize;
        static_assert(kTeamWarps * 8 * 4 <= kMathScratchFloats);
        float4* totals = math_scratch() + std::ptrdiff_t{member} * 8;
        meet_at<kMathOnly, kMathThreads>();
        if (team == 1) warp.give(words, totals);
        meet_at<kMathOnly, kMathThreads>();
        if (team == 0) warp.take(words, totals);
        fence_shared_for_copies();
      });
    }
    if (team == 0) warp.store(place);
  });
  if (!begun) MathGate::wait();
}

// By one warp: a lane for each split's total, then a lane for every four columns.
template <typename T, int kAtOnce>
__device__ __forceinline__ void merge_splits(const Attention& attention, const GridSync& sync,
                                             int place, int splits, T* to) {
  static_assert(kMaxSlices <= kWarpSize && kMaxGpuHeadSize <= 4 * kWarpSize);
  const int size = attention.kv.shape.head_size;
  const int lane = lane_index();
  const int column = lane * 4;
  uint2* totals = reinterpret_cast<uint2*>(attention.split_totals) + (place + lane);
  uint2 total = lane < splits ? uint2{} : uint2{sealed(-INFINITY), sealed(0)};
  float4 out{};
#pragma unroll 1
  for (int first = 0; first < splits; first += kAtOnce) {
    HandedFours<kAtOnce> values(attention.split_values + ((place + first) * size + column), size,
                                column < size ? splits - first : 0);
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
  store_four(to + column, size - column, out);
}

template <typename T>
__device__ __forceinline__ void run_attention(const Attention& attention, const GridSync& sync,
                                              Ring& ring) {
  with_slot_tile(attention, [&](auto tile) { attend_to_keys<T, decltype(tile)>(attention, ring); });
  if (attention.slices == 1) return;
  const EvenSplit split = split_of(attention);
  const int group = attention.group();
  const int queries_each = min(kStageQueries, attention.rows_each * group);
#pragma unroll 1
  for (int index = uniform_warp_index() * block_count() + block_index();
       index < attention.stage_items() * queries_each; index += kMathWarps * block_count()) {
    const int item = quotient(index, queries_each);
    const int query = modulo(index, queries_each);
    const int first_block = split.first_block(item);
    const int splits = split.last_block(item) + 1 - first_block;
    const QueryTile tile = queries_of(attention, item);
    const int offset = quotient(tile.first + query, group);
    if (splits == 1 || offset >= attention.row_count(tile.sequence)) continue;
    const int head = tile.kv_head * group + modulo(tile.first + query, group);
    T* to = attention.out.row<T>(attention.first_row(tile.sequence) + offset) +
            head * attention.kv.shape.head_size;
    const int place = handover_place(attention, query, first_block, first_block);
    if (splits <= 4) {
      merge_splits<T, 4>(attention, sync, place, splits, to);
    } else {
      merge_splits<T, 16>(attention, sync, place, splits, to);
    }
  }
}

}  // namespace draftgraph::kernels
