// Attention for a few rows of each request, as a stage of a pipeline. A block works through its
// pieces of the work list. K and V flow through the ring like weights: the early loader fetches the
// context, and the late one the tiles with this pass's own rows.
#pragma once

#include "attention/split_merge.cuh"
#include "attention/warp_attention.cuh"
#include "gemm/product_stage.cuh"
#include "pipeline/fused_kernel.cuh"

namespace draftgraph::kernels {

template <int kSize>
class AttentionKind {
 public:
  using Arguments = Attention;
  static constexpr StageKind kKind = attention_kind(kSize);

  __device__ __forceinline__ static void load(const Attention& attention, const StageMaps& maps,
                                              Loader& loader) {
    wait_for_previous_launch();
    bool has_begun = false;
    // After the first lookups, which then overlap the stage before.
    const auto begin_once = [&] {
      if (!std::exchange(has_begun, true)) loader.begin_stage();
    };
    if (block_index() < attention.blocks) {
      for_each_piece(attention.pieces, block_index(), [&](const Piece& piece) {
        if constexpr (kHasTma) {
          if (attention.suits_tma)
            return load_by_tma(attention, maps[0], piece, loader, begin_once);
        }
        gather(attention, piece, loader, begin_once);
      });
    }
    begin_once();
  }

  template <typename T>
  __device__ __forceinline__ static void run(const Attention& attention, const GridSync& sync,
                                             Ring& ring) {
    SplitMerger<T, kSize> merger(attention, sync);
    bool has_begun = false;
    const auto begin_once = [&] {
      if (!std::exchange(has_begun, true)) MathGate::wait();
    };
    if (block_index() < attention.blocks) {
      for_each_piece(attention.pieces, block_index(),
                     [&](const Piece& piece) { attend_to<T>(attention, piece, ring, begin_once); });
    }
    begin_once();
    merger.run();
  }

 private:
  using Tile = KvTile<kSize, stage_tile_keys(kSize)>;
  static_assert(Tile::kBytes == kSlotStreamBytes);

  // Teams of warps take the tiles in turn. Within a team, each warp has 16 of the queries and some
  // of the values' columns. The widest heads leave no registers for a second team.
  static constexpr int kTeams = kSize <= 128 ? 2 : 1;
  static constexpr int kTeamWarps = kMathWarps / kTeams;
  static constexpr int kColumnParts = kTeamWarps * 16 / kStageQueries;
  static constexpr int kColumns = kSize / kColumnParts;

  __device__ static bool is_loaded_by(const Loader& loader, const Piece& piece, int key) {
    return (key + Tile::kKeys > piece.fresh) == (loader.role == kLateLoader);
  }

  template <typename Begin>
  __device__ __forceinline__ static void load_by_tma(const Attention& attention,
                                                     const TensorMap& map, const Piece& piece,
                                                     Loader& loader, const Begin& begin_once) {
    constexpr int kBoxes = Tile::kKeys / kBoxTokens;
    const std::uint64_t policy = evict_first_policy();
    TokenPlace mine;  // a lane looks up each of the next 32 boxes
#pragma unroll 1
    for (int key = piece.begin; key < piece.end; key += Tile::kKeys) {
      const int first_lane = (key - piece.begin) / kBoxTokens % kWarpSize;
      if (first_lane == 0)
        mine = attention.kv.table.find(piece.slot, key + lane_index() * kBoxTokens);
      begin_once();
      const bool loads = is_loaded_by(loader, piece, key);
      if (loader.ring.begin_fill(loader.role) && loads) {
#pragma unroll
        for (int box = 0; box < kBoxes; ++box) {
          // A page that does not exist lies outside the tensor, and so reads as zeros.
          const PageCorner corner{__shfl_sync(kAllLanes, mine.page, first_lane + box),
                                  __shfl_sync(kAllLanes, mine.token, first_lane + box),
                                  piece.queries.kv_head * Tile::kBoxesAcross};
          loader.ring.fetch(loader.role, box * Tile::kBytes / kBoxes, map, corner, policy);
        }
      }
      loader.ring.end_fill(loader.role, loads ? Tile::kBytes : 0);
    }
  }

  template <typename Begin>
  __device__ __forceinline__ static void gather(const Attention& attention, const Piece& piece,
                                                Loader& loader, const Begin& begin_once) {
    constexpr int kRows = std::min(Tile::kKeys, kWarpSize);
    const KvGather from(attention.kv, piece.queries.kv_head);
    const auto look_up = [&](int key) {
      return attention.kv.table.find(piece.slot, key + lane_index() % kRows);
    };
    TokenPlace next = look_up(piece.begin);
#pragma unroll 1
    for (int key = piece.begin; key < piece.end; key += Tile::kKeys) {
      begin_once();
      const bool loads = loader.ring.begin_fill(loader.role) && loader.role != kPrefetcher &&
                         is_loaded_by(loader, piece, key);
#pragma unroll 1
      for (int row = 0; row < Tile::kKeys; row += kRows) {
        const TokenPlace mine = next;
        next = look_up(key + row + kRows);
        if (loads) from.start<kRows>(Tile{loader.ring.slot()}, row, mine);
      }
      if (loads) loader.ring.await_async_copies(loader.role);
      loader.ring.end_fill(loader.role, 0);
    }
  }

  template <typename T, typename Begin>
  __device__ __forceinline__ static void attend_to(const Attention& attention, const Piece& piece,
                                                   Ring& ring, const Begin& begin_once) {
    const int team = uniform_warp_index() / kTeamWarps;
    const int member = uniform_warp_index() % kTeamWarps;
    const bool is_gathered = !attention.suits_tma;
    WarpAttention<T, Tile, kColumns> warp(attention, piece.queries, member / kColumnParts * 16,
                                          member % kColumnParts * kColumns);
    begin_once();
    warp.load_queries();
#pragma unroll 1
    for (int key = piece.begin, turn = 0; key < piece.end;
         key += Tile::kKeys, turn = (turn + 1) % kTeams) {
      ring.drain([&](std::uint32_t slot) {
        if (turn == team) warp.add_tile(Tile{slot}, key);
        const bool teams_meet = kTeams > 1 && key + Tile::kKeys >= piece.end && key != piece.begin;
        if (teams_meet) join_teams(warp, slot, team, member);
        // TMA writes this slot next.
        if (teams_meet || is_gathered) fence_shared_for_copies();
      });
    }
    if (team == 0) warp.store(piece.queries.splits > 1 ? piece.queries.place : kNotSplit);
  }

  // Through the last slot, once it has been read.
  template <typename Warp>
  __device__ __forceinline__ static void join_teams(Warp& warp, std::uint32_t slot, int team,
                                                    int member) {
    static_assert(kMathWarps / 2 * 8 * 4 <= kMathScratchFloats);
    float4* words = static_cast<float4*>(__cvta_shared_to_generic(slot)) +
                    std::ptrdiff_t{member} * kColumns / 8 * kWarpSize;
    float4* totals = math_scratch() + std::ptrdiff_t{member} * 8;
    meet_at<kMathOnly, kMathThreads>();
    if (team == 1) warp.give(words, totals);
    meet_at<kMathOnly, kMathThreads>();
    if (team == 0) warp.take(words, totals);
  }
};

// Each size is instantiated in a file of its own, so that they compile side by side.
template <int kSize>
GpuCode layers_on_gpu(const Rank& rank, const std::vector<Stage>& stages, const GridSync& sync) {
  return fused_code<ProductKind, AttentionKind<kSize>>(rank, stages, sync);
}

}  // namespace draftgraph::kernels
