// How a product of many rows is divided among a Hopper GPU's SMs.
//
// A tile is 128 of the weight's rows by some of the input's. The two blocks of a cluster take a
// pair of tiles that share their input rows. The pairs that fill whole waves are each done by one
// cluster. Those left over are split by depth, as in split-K, so that few SMs idle.
#pragma once

#include "core/portable.hpp"
#include "pipeline/wide_kernel.hpp"

namespace draftgraph::kernels {

// A tile's input rows are a multiple of 8 between these.
inline constexpr int kFewestTileRows = 64;
inline constexpr int kMostTileRows = 256;
inline constexpr int kMostSplits = 6;
// Each block that made a part of a split tile finishes a share of its rows.
inline constexpr int kMostShareRows = 96;

// Some steps through the depth of a pair of tiles.
struct PairPart {
  int pair = 0;
  int first_step = 0;
  int steps = 0;
};

struct WideTiling {
  int tile_rows = 0;
  int row_tiles = 0;
  int clusters = 0;
  int splits = 1;  // of each pair that is left over
  int steps = 0;
  int whole_pairs = 0;
  int split_pairs = 0;

  // Pairs that read the same weights are neighbours, so that those come from memory once.
  DRAFTGRAPH_PORTABLE int first_row(int pair) const { return modulo(pair, row_tiles) * tile_rows; }
  DRAFTGRAPH_PORTABLE int column_tile(int pair, int member) const {
    return quotient(pair, row_tiles) * kClusterBlocks + member;
  }

  DRAFTGRAPH_PORTABLE bool has_split_part(int cluster) const {
    return cluster < split_pairs * splits;
  }
  DRAFTGRAPH_PORTABLE PairPart split_part(int cluster) const {
    const int split = quotient(cluster, split_pairs);
    const int first = quotient(steps * split, splits);
    return {whole_pairs + modulo(cluster, split_pairs), first,
            quotient(steps * (split + 1), splits) - first};
  }

  // A negative `pair` stands for the cluster's split part.
  DRAFTGRAPH_PORTABLE PairPart part(int cluster, int pair) const {
    return pair < 0 ? split_part(cluster) : PairPart{pair, 0, steps};
  }

  // Calls visit(part) for all of a cluster's work. Its split part is first, so that the others have
  // usually arrived by the time that they are added up.
  template <typename Visit>
  DRAFTGRAPH_PORTABLE DRAFTGRAPH_INLINE void for_each_part(int cluster, const Visit& visit) const {
    DRAFTGRAPH_NO_UNROLL
    for (int pair = has_split_part(cluster) ? cluster - clusters : cluster; pair < whole_pairs;
         pair += clusters) {
      visit(part(cluster, pair));
    }
  }
};

// The quickest by a fixed estimate, so that the same shape always gives the same bits.
WideTiling tile_wide_product(int rows, int column_tiles, int steps, int sms);

}  // namespace draftgraph::kernels
