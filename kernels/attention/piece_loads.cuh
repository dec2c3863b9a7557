// One warp's way through a piece's tiles of K and V, into the slots of some ring:
//   bool begin(int key);  // waits for a slot, and says whether this warp fills it
//   void fetch(std::uint32_t offset, const TensorMap&, const PageCorner&, std::uint64_t policy);
//   bool gathers();       // false if it can only fetch
//   std::uint32_t slot();
//   void await_async_copies();
//   void end(int bytes);  // that were fetched
#pragma once

#include "attention/kv_tile.cuh"

namespace draftgraph::kernels {

template <typename Tile, typename Slots>
__device__ __forceinline__ void load_by_tma(const Attention& attention, const TensorMap& map,
                                            const Piece& piece, Slots& slots) {
  constexpr int kBoxes = Tile::kKeys / kBoxTokens;
  const std::uint64_t policy = evict_first_policy();
  TokenPlace mine;  // a lane looks up each of the next 32 boxes
#pragma unroll 1
  for (int key = piece.begin; key < piece.end; key += Tile::kKeys) {
    const int first_lane = (key - piece.begin) / kBoxTokens % kWarpSize;
    if (first_lane == 0)
      mine = attention.kv.table.find(piece.slot, key + lane_index() * kBoxTokens);
    const bool loads = slots.begin(key);
    if (loads) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        // A page that does not exist lies outside the tensor, and so reads as zeros.
        const PageCorner corner{__shfl_sync(kAllLanes, mine.page, first_lane + box),
                                __shfl_sync(kAllLanes, mine.token, first_lane + box),
                                piece.queries.kv_head * Tile::kBoxesAcross};
        slots.fetch(box * Tile::kBytes / kBoxes, map, corner, policy);
      }
    }
    slots.end(loads ? Tile::kBytes : 0);
  }
}

template <typename Tile, typename Slots>
__device__ __forceinline__ void gather(const Attention& attention, const Piece& piece,
                                       Slots& slots) {
  constexpr int kRows = std::min(Tile::kKeys, kWarpSize);
  const KvGather from(attention.kv, piece.queries.kv_head);
  const auto look_up = [&](int key) {
    return attention.kv.table.find(piece.slot, key + lane_index() % kRows);
  };
  TokenPlace next = look_up(piece.begin);
#pragma unroll 1
  for (int key = piece.begin; key < piece.end; key += Tile::kKeys) {
    const bool loads = slots.begin(key) && slots.gathers();
#pragma unroll 1
    for (int row = 0; row < Tile::kKeys; row += kRows) {
      const TokenPlace mine = next;
      next = look_up(key + row + kRows);
      if (loads) from.start<kRows>(Tile{slots.slot()}, row, mine);
    }
    if (loads) slots.await_async_copies();
    slots.end(0);
  }
}

template <typename Tile, typename Slots>
__device__ __forceinline__ void load_piece(const Attention& attention, const TensorMap& map,
                                           const Piece& piece, Slots& slots) {
  if constexpr (kHasTma) {
    if (attention.suits_tma) return load_by_tma<Tile>(attention, map, piece, slots);
  }
  gather<Tile>(attention, piece, slots);
}

}  // namespace draftgraph::kernels
