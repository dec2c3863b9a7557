// Attention for a few rows of each of many requests, as a stage of a wide pipeline. Each warpgroup
// is a block of the work list, with a ring and a loading warp of its own, so one's loads and
// arithmetic go on while the other starts or ends a piece.
//
// A warp has 16 queries. An item of 32 leaves a warpgroup two teams, which take its tiles in turn.
#pragma once

#include "attention/piece_loads.cuh"
#include "attention/split_merge.cuh"
#include "attention/warp_attention.cuh"
#include "gemm/wide_epilogue.cuh"

namespace draftgraph::kernels {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// For two warps that join their sums.
__device__ inline float4* totals_of_pair(int pair) {
  __shared__ float4 totals[kWideMathWarps / 2][8];
  return totals[pair];
}

template <int kSize>
class WideAttention {
 public:
  __device__ __forceinline__ static void load(const Attention& attention, const TensorMap& map,
                                              int group, WideWarp& warp) {
    wait_for_previous_launch();
    Slots slots{warp, kept_shared_address(warp.memory) + group * Tile::kBytes};
    for_each_own_piece(attention, group, [&](const Piece& piece) {
      slots.fresh = piece.fresh;
      load_piece<Tile>(attention, map, piece, slots);
    });
  }

  template <typename T>
  __device__ __forceinline__ static void run(const Attention& attention, WideMathWarp& warp) {
    SplitMerger<T, kSize, kWideMathWarps> merger(attention, warp.sync);
    const int group = uniform_warp_index() / kGroupWarps;
    bool has_begun = false;
    const auto begin_once = [&] {
      if (!std::exchange(has_begun, true)) warp.begin_stage();
    };
    unsigned tiles_before = 0;
    for_each_own_piece(attention, group, [&](const Piece& piece) {
      attend_to<T>(attention, piece, warp, tiles_before, begin_once);
    });
    begin_once();
    fence_shared_for_copies();  // the ring may have been filled without TMA
    WideWarp::leave_ring();
    merger.run();
  }

 private:
  using Tile = KvTile<kSize, stage_tile_keys(kSize)>;

  // The warpgroups' slots alternate. After them each has one through which its teams join.
  static constexpr unsigned kSlots = 6;
  static constexpr int kSlotStride = kWideGroups * Tile::kBytes;
  static_assert((kSlots + 1) * kSlotStride <= kWideSharedBytes);
  // The rest lie where the stage before has its scratch.
  static constexpr unsigned kEarlySlots = WideScratch::kStart / kSlotStride;

  // For load_piece().
  struct Slots {
    WideWarp& warp;
    std::uint32_t first;
    int fresh = 0;
    unsigned filled = 0;
    bool is_open = false;

    __device__ bool begin(int key) {
      if (!is_open && (filled >= kEarlySlots || key + Tile::kKeys > fresh)) {
        warp.await_stage();
        fence_global_for_copies();
        is_open = true;
      }
      for (int i = 0; !is_open && filled > 0 && i < kWideGroups; ++i) warp.pace_early_load();
      warp.attention.await_reading(-static_cast<int>(kSlots));
      return true;
    }
    __device__ void fetch(std::uint32_t offset, const TensorMap& map, const PageCorner& corner,
                          std::uint64_t policy) const {
      copy_box(slot() + offset, map, corner, warp.attention.landed(), policy);
    }
    __device__ static bool gathers() { return true; }
    __device__ std::uint32_t slot() const { return first + filled % kSlots * kSlotStride; }
    __device__ void await_async_copies() const {
      warp.attention.landed().await_async_copies();
      __syncwarp();
    }
    __device__ void end(int bytes) {
      arrive_after_copies(warp.attention.landed(), bytes);
      warp.attention.advance();
      ++filled;
    }
  };

  template <typename Visit>
  __device__ __forceinline__ static void for_each_own_piece(const Attention& attention, int group,
                                                            const Visit& visit) {
    const int block = block_index() * kWideGroups + group;
    if (block < attention.blocks) for_each_piece(attention.pieces, block, visit);
  }

  template <typename T, typename Begin>
  __device__ __forceinline__ static void attend_to(const Attention& attention, const Piece& piece,
                                                   WideMathWarp& warp, unsigned& tiles_before,
                                                   const Begin& begin_once) {
    constexpr int kHalf = kGroupWarps / 2;
    const int group = uniform_warp_index() / kGroupWarps;
    const int teams = warp_uniform(attention.most_queries) > kMostWideQueries / 2 ? 1 : 2;
    const int member = uniform_warp_index() % (teams == 1 ? kGroupWarps : kHalf);
    WarpAttention<T, Tile, kSize> queries(attention, piece.queries, member * 16, 0);
    begin_once();
    queries.load_queries();
    const std::uint32_t slots = kept_shared_address(warp.memory) + group * Tile::kBytes;
    const int tiles = warp_uniform(ceil_div(max(piece.end - piece.begin, 0), Tile::kKeys));
    const int first = static_cast<int>((uniform_warp_index() / kHalf + tiles_before) % teams);
#pragma unroll 1
    for (int tile = first; tile < tiles; tile += teams) {
      warp.attention.await_landing(tile);
      queries.add_tile({slots + (tiles_before + tile) % kSlots * kSlotStride},
                       piece.begin + tile * Tile::kKeys);
      __syncwarp();
      if (lane_index() < teams) warp.attention.read(tile).arrive();  // for the other team too
    }
    warp.attention.advance(tiles);
    tiles_before += tiles;
    if (teams > 1) {
      float4* totals = totals_of_pair(group * kHalf + member);
      float4* words =
          reinterpret_cast<float4*>(warp.memory + (kSlots * kSlotStride + group * Tile::kBytes)) +
          std::ptrdiff_t{member} * kSize / 8 * kWarpSize;
      // The team that began may have had a tile more, so it is the one that goes on at once.
      meet<kGroupThreads>(kTeamsJoin + group);
      if (first == 0) queries.give(words, totals);
      meet<kGroupThreads>(kTeamsJoin + group);
      if (first == 0) return;
      queries.take(words, totals);
    }
    queries.store(piece.queries.splits > 1 ? piece.queries.place : kNotSplit);
  }
};

#endif

}  // namespace draftgraph::kernels
