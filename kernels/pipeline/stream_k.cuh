// Stream-K (arXiv 2301.03598): gives each of the first `blocks` blocks an equal share of a stage's
// steps, so that none idles however many tiles there are. Step s is slice s % steps_per_tile of
// tile s / steps_per_tile.
#pragma once

#include "core/primitives.cuh"

namespace draftgraph::kernels {

struct StreamK {
  int steps_per_tile;
  int steps;  // at least one for each block
  int blocks;

  __device__ StreamK(int tiles, int steps_each, int block_count)
      : steps_per_tile(steps_each), steps(steps_each * tiles), blocks(block_count) {}

  __device__ int begin(int block) const { return quotient(steps * min(block, blocks), blocks); }
  __device__ int owner(int step) const { return quotient((step + 1) * blocks - 1, steps); }
  __device__ int first_block(int tile) const { return owner(tile * steps_per_tile); }
  __device__ int last_block(int tile) const { return owner((tile + 1) * steps_per_tile - 1); }

  // Calls visit(tile, first slice, end slice) for this block's part of each of its tiles.
  template <typename Visit>
  __device__ __forceinline__ void for_each_part(const Visit& visit) const {
    const int first = begin(block_index());
    int left = begin(block_index() + 1) - first;
#pragma unroll 1
    for (int tile = quotient(first, steps_per_tile), slice = modulo(first, steps_per_tile);
         left > 0; ++tile, slice = 0) {
      const int count = min(left, steps_per_tile - slice);
      visit(tile, slice, slice + count);
      left -= count;
    }
  }
};

}  // namespace draftgraph::kernels
