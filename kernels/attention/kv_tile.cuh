// Some keys of one head, and their values, in shared memory.
#pragma once

#include "attention/attention.hpp"
#include "core/tma.cuh"

namespace draftgraph::kernels {

// It is laid out as TMA leaves it: for each 16 tokens and 64 columns, a box of K and then one of V.
template <int kHeadSize, int kKeyCount>
struct KvTile {
  static constexpr int kSize = kHeadSize;
  static constexpr int kKeys = kKeyCount;
  static constexpr int kBoxesAcross = kSize / kBoxWidth;
  static constexpr int kBoxBytes = kBoxTokens * kBoxRowBytes;
  static constexpr int kBytes = kKeys / kBoxTokens * kBoxesAcross * 2 * kBoxBytes;

  std::uint32_t base;

  __device__ std::uint32_t key(unsigned row, unsigned chunk) const {
    const unsigned box = row / kBoxTokens * kBoxesAcross + chunk / 8;
    return box_address(base + box * 2 * kBoxBytes, row % kBoxTokens, chunk % 8);
  }
  __device__ std::uint32_t value(unsigned row, unsigned chunk) const {
    return key(row, chunk) + kBoxBytes;
  }
};

// Fills a tile with cp.async, which unlike TMA takes pages of any size.
class KvGather {
 public:
  __device__ KvGather(const KvPages& kv, int kv_head) : kv_(kv) {
    const int column = kv_head * kv.shape.head_size;
    keys_ = static_cast<const std::uint16_t*>(kv.planes[0]) + column;
    values_ = static_cast<const std::uint16_t*>(kv.planes[1]) + column;
  }

  // By a whole warp, for `kRows` rows from `first_row` on. Lane i has the place of the i-th. Keys
  // without a page, and columns past the head's size, are zero.
  template <int kRows, typename Tile>
  __device__ void start(const Tile& tile, int first_row, TokenPlace mine) const {
    constexpr int kChunks = Tile::kSize / 8;
    constexpr int kRowsAtOnce = kWarpSize / kChunks;
    const std::ptrdiff_t my_offset = kv_.offset_of(mine);
    const int chunk = lane_index() % kChunks;
    const int column = chunk * 8;
#pragma unroll 8
    for (int first = 0; first < kRows; first += kRowsAtOnce) {
      const int row = first + lane_index() / kChunks;
      const std::ptrdiff_t offset = __shfl_sync(kAllLanes, my_offset, row);
      const bool real = offset >= 0 && column < kv_.shape.head_size;
      const std::ptrdiff_t from = real ? offset + column : 0;
      copy_async(tile.key(first_row + row, chunk), keys_ + from, real ? 16 : 0);
      copy_async(tile.value(first_row + row, chunk), values_ + from, real ? 16 : 0);
    }
  }

 private:
  const KvPages& kv_;
  const std::uint16_t* keys_;
  const std::uint16_t* values_;
};

}  // namespace draftgraph::kernels
