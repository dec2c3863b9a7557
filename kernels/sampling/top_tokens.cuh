// Finds the 32 best tokens of a row of logits, by one warp.
#pragma once

#include "core/primitives.cuh"
#include "sampling/select.hpp"

namespace draftgraph::kernels {

static_assert(kTopTokens == kWarpSize);

// The 32 best candidates that a warp has seen, in order, one in each lane. Few offers get in, so
// on an H100 this takes a quarter of the time of cub::WarpMergeSort, for 1,184 random candidates.
struct WarpTop {
  Candidate mine = 0;

  // Takes one candidate from each lane.
  __device__ void offer(Candidate offered) {
    for (;;) {
      const Candidate worst = __shfl_sync(kAllLanes, mine, kWarpSize - 1);
      const unsigned good_enough = __ballot_sync(kAllLanes, offered > worst);
      if (good_enough == 0) return;
      const int from = __ffs(static_cast<int>(good_enough)) - 1;
      const Candidate entering = __shfl_sync(kAllLanes, offered, from);
      const Candidate above = __shfl_up_sync(kAllLanes, mine, 1);
      if (entering > mine) mine = lane_index() > 0 && entering > above ? above : entering;
      if (lane_index() == from) offered = 0;
    }
  }
};

__device__ inline std::array<Candidate, kTokensPerDraw> lane_candidates(const Selection::Row& row,
                                                                        int tile) {
  const int column = tile * kReductionTile + lane_index() * kTokensPerDraw;
  const Quad quad = row.load(column);
  std::array<Candidate, kTokensPerDraw> four{};
  for (int i = 0; i < kTokensPerDraw; ++i) {
    if (column + i < row.columns) four[i] = candidate(quad[i], row.first_token + column + i);
  }
  return four;
}

// The best 32 tokens lie in the 32 tiles with the best winners, so only those are read again.
__device__ inline Candidate top_of_shard(const Selection::Row& row, const Candidate* tile_bests,
                                         int tiles) {
  WarpTop best_tiles;
  for (int first = 0; first < tiles; first += kWarpSize) {
    const int tile = first + lane_index();
    best_tiles.offer(tile < tiles ? load_past_l1(tile_bests + tile) : 0);
  }
  WarpTop top = best_tiles;
  for (int place = 0; place < min(tiles, kTopTokens); ++place) {
    const Candidate winner = __shfl_sync(kAllLanes, best_tiles.mine, place);
    if (winner < __shfl_sync(kAllLanes, top.mine, kWarpSize - 1)) break;
    const int tile = (token_of(winner) - row.first_token) / kReductionTile;
    for (const Candidate other : lane_candidates(row, tile)) top.offer(other == winner ? 0 : other);
  }
  return top.mine;
}

}  // namespace draftgraph::kernels
