// A product as a stage of a wide pipeline. Each cluster works through its pairs of tiles.
#pragma once

#include "exchange/handover.cuh"
#include "gemm/wide_ring.cuh"

namespace draftgraph::kernels {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Loader 0 has the weights, which need not wait for the stage before, and loader 1 the input.
__device__ inline void load_wide_product(const WideProduct& product, const TensorMap& map,
                                         int loader, WideWarp& warp) {
  const WideTiling tiling = product.tiling;
  WideRing ring(tiling, warp);
  const std::uint64_t policy = evict_first_policy();
  tiling.for_each_part(cluster_index(), [&](const PairPart& part) {
    BoxCorner corner{loader == 0 ? tiling.column_tile(part.pair, cluster_member()) * kTileColumns
                                 : tiling.first_row(part.pair),
                     part.first_step * kStepDepth};
    if (loader == 0) {
#pragma unroll 1
      for (int step = 0; step < part.steps; ++step, corner.column += kStepDepth) {
        warp.pace_early_load();
        ring.load_weights(map, corner, policy);
      }
      return;
    }
    warp.await_stage();
    fence_global_for_copies();
#pragma unroll 1
    for (int step = 0; step < part.steps; ++step, corner.column += kStepDepth)
      ring.load_input(map, corner, step % kClusterBlocks == cluster_member());
  });
}

// The rows that a block finishes for `pair`. Past the whole pairs that is its share of a split one:
// the blocks that made the parts each finish an equal share of the rows, in eights.
__device__ inline TileRows rows_to_finish(const WideTiling& tiling, int pair, int rows) {
  const bool is_share = pair >= tiling.whole_pairs;
  if (is_share) pair = tiling.split_part(cluster_index()).pair;
  const int first = tiling.first_row(pair);
  const TileRows all{tiling.column_tile(pair, cluster_member()), first,
                     min(tiling.tile_rows, rows - first)};
  if (!is_share) return all;
  const int split = quotient(cluster_index(), tiling.split_pairs);
  const auto start = [&](int share) {
    return min(all.count, quotient(ceil_div(all.count, 8) * share, tiling.splits) * 8);
  };
  return {all.tile, all.first + start(split), start(split + 1) - start(split)};
}

__device__ inline void take_wide_notes(const WideProduct& product, const WideWarp& warp) {
  const WideTiling& tiling = product.tiling;
#pragma unroll 1
  for (int pair = cluster_index(), turn = 0;; pair += tiling.clusters, turn ^= 1) {
    const bool is_whole = pair < tiling.whole_pairs;
    if (!is_whole && !tiling.has_split_part(cluster_index())) return;
    WideScratch::of(warp).notes[turn].take(product.epilogue,
                                           rows_to_finish(tiling, pair, product.epilogue.rows));
    meet<kWideMathThreads + TileNotes::kTakers>(kNotesTaken);
    if (!is_whole) return;
  }
}

template <typename T>
class WideProductStage {
 public:
  __device__ WideProductStage(const WideProduct& product, WideMathWarp& warp)
      : product_(product), tiling_(product.tiling), warp_(warp), ring_(tiling_, warp) {}

  // In the order of for_each_part(), and then the share of the split tile. One loop has it all, so
  // that there is one copy of the epilogue to fetch.
  __device__ __forceinline__ void run() {
    warp_.begin_stage();
    const int clusters = warp_uniform(tiling_.clusters);
    const int whole_pairs = warp_uniform(tiling_.whole_pairs);
    const bool has_split = warp_uniform(+tiling_.has_split_part(cluster_index())) != 0;
    if (!has_split && cluster_index() >= whole_pairs) return WideWarp::leave_ring();
    // Any that was never set would keep its register through all stages. After this only those in
    // use are set, or each width's loop would have hundreds more instructions beside it.
    WideSums sums = {};
    pin_sums<kMostTileRows>(sums);
#pragma unroll 1
    for (int pair = cluster_index() - (has_split ? clusters : 0), turn = 0;; pair += clusters) {
      const bool is_share = pair >= whole_pairs;
      const bool is_last = has_split ? is_share : pair + clusters >= whole_pairs;
      const PairPart part = tiling_.part(cluster_index(), pair);
      WideEpilogue<T> epilogue(
          product_.epilogue, WideScratch::of(warp_), turn,
          pair < 0 ? TileRows{} : rows_to_finish(tiling_, pair, product_.epilogue.rows));
      const auto await_notes = [&] {
        meet<kWideMathThreads + TileNotes::kTakers>(kNotesTaken);
        if (is_last) WideWarp::leave_ring();
      };
      if (is_share) {
        await_notes();
        add_parts(epilogue.rows(), sums);
      } else {
        multiply<kFewestTileRows, kMostTileRows>(sums, warp_uniform(tiling_.tile_rows),
                                                 warp_uniform(part.steps));
        if (pair < 0) {
          const int first = tiling_.first_row(tiling_.split_part(cluster_index()).pair);
          hand_over_part(warp_uniform(min(tiling_.tile_rows, product_.epilogue.rows - first)),
                         sums);
          continue;
        }
        await_notes();
      }
      epilogue.run(sums);
      turn ^= 1;
      if (is_last) return;
    }
  }

 private:
  // Of a thread's sums for 8 rows. The same thread of another block takes them over.
  static constexpr int kGroupWords = 8 * kTileColumns;
  static constexpr int kMostShareGroups = kMostShareRows / 8;

  // wgmma's width is part of its text, so each has a loop of its own.
  template <int kLeast, int kMost>
  __device__ __forceinline__ void multiply(WideSums& sums, int rows, int steps) {
    constexpr int kMiddle = (kLeast + kMost) / 16 * 8;
    if constexpr (kLeast == kMost) {
      ring_.multiply<T, kLeast>(sums, steps);
    } else if (rows <= kMiddle) {
      multiply<kLeast, kMiddle>(sums, rows, steps);
    } else {
      multiply<kMiddle + 8, kMost>(sums, rows, steps);
    }
  }

  __device__ std::uint32_t* words_of(int block, int row) const {
    return product_.parts + ((block * tiling_.tile_rows + row) * kTileColumns + thread_index() * 4);
  }

  __device__ __forceinline__ void hand_over_part(int rows, const WideSums& sums) const {
    std::uint32_t* to = words_of(block_index(), 0);
#pragma unroll
    for (int i = 0; i < kMostTileRows / 8; ++i) {
      if (i * 8 >= rows) return;
      hand_over(to + std::ptrdiff_t{i} * kGroupWords, sums[i]);
    }
  }

  // In the order of their depths, with as many loads in flight as the registers hold.
  __device__ __forceinline__ void add_parts(const TileRows& rows, WideSums& sums) const {
    constexpr int kGroups = 6;
    constexpr int kParts = 3;
    const int splits = warp_uniform(tiling_.splits);
    const int blocks = tiling_.split_pairs * kClusterBlocks;
#pragma unroll
    for (int first = 0; first < kMostShareGroups; first += kGroups) {
      const int groups = warp_uniform(ceil_div(rows.count, 8)) - first;
#pragma unroll
      for (int i = 0; i < kGroups; ++i) sums[first + i] = {};
#pragma unroll 1
      for (int split = 0; groups > 0 && split < splits; split += kParts) {
        HandedFours<kGroups> parts[kParts];
#pragma unroll
        for (int i = 0; i < kParts; ++i) {
          parts[i] = {words_of(modulo(block_index(), blocks) + (split + i) * blocks,
                               modulo(rows.first, tiling_.tile_rows) + first * 8),
                      kGroupWords, split + i < splits ? groups : 0};
        }
        take_over(warp_.sync, [&](const auto& visit) {
#pragma unroll
          for (auto& part : parts) part.for_each(visit);
        });
#pragma unroll
        for (int i = 0; i < kParts * kGroups; ++i)
          add_scaled(sums[first + i % kGroups], parts[i / kGroups][i % kGroups]);
      }
    }
#pragma unroll
    for (int i = kMostShareGroups; i < kMostTileRows / 8; ++i) sums[i] = {};  // frees them above
  }

  const WideProduct& product_;
  const WideTiling& tiling_;
  WideMathWarp& warp_;
  WideRing ring_;
};

#endif

}  // namespace draftgraph::kernels
