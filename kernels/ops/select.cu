// Each block streams its tiles of W2, adds the bias to the logits as tiles finish, and then reduces
// the same columns.
#include "device/row_reduction.cuh"
#include "device/weight_stream.cuh"
#include "ops/select.hpp"

namespace draftgraph::kernels {
namespace {

static_assert(kReductionTile == kTileColumns && kReductionThreads == kStreamThreads);
static_assert(kTopTokens == kWarpSize);

template <typename T, int kRows>
__device__ void add_bias(const Selection& selection, bool release_next_launch, int stages) {
  extern __shared__ __align__(128) char ring[];
  const TileRange tiles = tiles_of_this_block(selection.logits.columns);
  const int steps_per_tile = ceil_div(selection.markov.depth, kStepDepth);
  const StreamRange range{tiles.begin * steps_per_tile, tiles.end * steps_per_tile, kTileColumns,
                          true, release_next_launch};
  const auto add_tile = [&](int tile, const TileSums<kRows>& sums) {
    sums.for_each([&](int index, int offset, float bias) {
      const int column = tile * kTileColumns + offset;
      // Each logit gets one addition. As an atomic it needs no load for the stream to wait on.
      if (index < selection.rows() && column < selection.logits.columns) {
        atomicAdd(selection.values(index) + column, bias);
      }
    });
  };
  WeightStream<T, kRows>(selection.markov, range, ring, stages)
      .run([&](int index) { return selection.previous_token(index); }, [] {}, add_tile);

  __syncthreads();
}

// The 32 best candidates that a warp has seen, in order, one in each lane.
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

__device__ std::array<Candidate, kTokensPerDraw> lane_candidates(const Selection::Row& row,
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
__device__ Candidate top_of_shard(const Selection::Row& row, const Candidate* tile_bests,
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

__device__ void select_from_top(const Selection& selection, const ReductionPlan& plan) {
  const int tiles = ceil_div(selection.logits.columns, kReductionTile);
  const Strided<Candidate> tile_bests{selection.tile_bests, tiles};
  const TileRange mine = tiles_of_this_block(selection.logits.columns);
  for (int item = warp_index(); item < (mine.end - mine.begin) * selection.rows();
       item += kReductionWarps) {
    const int index = item % selection.rows();
    const int tile = mine.begin + item / selection.rows();
    Candidate best = 0;
    for (const Candidate one : lane_candidates(selection.open(index), tile))
      best = better(best, one);
    best = lane_max(best);
    if (lane_index() == 0) tile_bests.row(index)[tile] = best;
  }
  if (!is_last_to_arrive(plan.counter, plan.blocks)) return;

  for (int index = warp_index(); index < selection.rows(); index += kReductionWarps) {
    const Selection::Row row = selection.open(index);
    const WarpTop top =
        across_ranks(plan.mailbox, index, WarpTop{top_of_shard(row, tile_bests.row(index), tiles)},
                     [](WarpTop& whole, const WarpTop& shard) { whole.offer(shard.mine); });
    const Summary whole = merge_lanes(row.score_top(top.mine), row.inverse_temperature);
    selection.finish_top(index, lane_index(), top.mine, whole);
    if (lane_index() == 0) selection.finish(index, whole);
  }
}

template <typename T, int kRows>
__global__ void __launch_bounds__(kStreamThreads, 1)
    select_kernel(const __grid_constant__ Selection selection,
                  const __grid_constant__ ReductionPlan plan, int stages) {
  if (selection.markov.depth > 0) {
    add_bias<T, kRows>(selection, !plan.mailbox.has_peers(), stages);
  } else {
    wait_for_previous_launch();
  }
  if (selection.is_sparse()) {
    select_from_top(selection, plan);
  } else {
    reduce_rows(selection, plan);
  }
}

}  // namespace

GpuCode select_on_gpu(const Rank& rank, const Selection& selection, const ReductionPlan& plan) {
  return for_stream_shape(selection.markov.dtype, selection.rows(), [&](auto element, auto rows) {
    constexpr int kRows = decltype(rows)::value;
    const int stages = ring_stages(rank.device_info(), kRows, 0);
    return kernel_code(rank, select_kernel<decltype(element), kRows>,
                       {dim3(plan.blocks), kStreamThreads, stages * stage_bytes(kRows)}, selection,
                       plan, stages);
  });
}

}  // namespace draftgraph::kernels
