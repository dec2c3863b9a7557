// Attention for a few rows of each request, as a stage of a pipeline. A block works through its
// pieces of the work list. K and V flow through the ring like weights: the early loader fetches the
// context, and the late one the tiles with this pass's own rows.
#pragma once

#include "attention/piece_loads.cuh"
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
        StageSlots<decltype(begin_once)> slots{loader.ring, loader.role, piece.fresh, begin_once};
        load_piece<Tile>(attention, maps[0], piece, slots);
      });
    }
    begin_once();
  }

  template <typename T>
  __device__ __forceinline__ static void run(const Attention& attention, const GridSync& sync,
                                             Ring& ring) {
    SplitMerger<T, kSize, kMathWarps> merger(attention, sync);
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

  // The pipeline's ring, for load_piece().
  template <typename Begin>
  struct StageSlots {
    Ring& ring;
    int role;
    int fresh;
    const Begin& begin_once;

    __device__ __forceinline__ bool begin(int key) const {
      begin_once();
      return ring.begin_fill(role) && (key + Tile::kKeys > fresh) == (role == kLateLoader);
    }
    __device__ void fetch(std::uint32_t offset, const TensorMap& map, const PageCorner& corner,
                          std::uint64_t policy) const {
      ring.fetch(role, offset, map, corner, policy);
    }
    __device__ bool gathers() const { return role != kPrefetcher; }
    __device__ std::uint32_t slot() const { return ring.slot(); }
    __device__ void await_async_copies() const { ring.await_async_copies(role); }
    __device__ void end(int bytes) const { ring.end_fill(role, bytes); }
  };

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
    meet<kMathThreads>(kMathOnly);
    if (team == 1) warp.give(words, totals);
    meet<kMathThreads>(kMathOnly);
    if (team == 0) warp.take(words, totals);
  }
};

// Each size is instantiated in a file of its own, so that they compile side by side.
template <int kSize>
GpuCode layers_on_gpu(const Rank& rank, const std::vector<Stage>& stages, const GridSync& sync) {
  return fused_code<ProductKind, AttentionKind<kSize>>(rank, stages, sync);
}

}  // namespace draftgraph::kernels
