// What the epilogue of a wide product's tile needs from memory. Spare warps note it in shared
// memory while the tile is multiplied, so that the math warps wait for none of it.
#pragma once

#include "core/primitives.cuh"
#include "gemm/wide_product.hpp"

namespace draftgraph::kernels {

// Some rows of one tile.
struct TileRows {
  int tile = 0;
  int first = 0;
  int count = 0;
};

struct alignas(16) TileNotes {
  static constexpr int kTakers = 2 * kWarpSize;
  static constexpr int kHalfColumns = kTileColumns / 2;

  static constexpr std::ptrdiff_t kPadding = -2;

  struct alignas(16) Row {
    std::ptrdiff_t keys;  // an offset; negative without a page, and kPadding for padding
    float scale;
    float position;
  };
  // Where a half of the tile goes. It is a head, or half of one.
  struct Half {
    std::uint16_t* first;  // null past the last column
    bool is_query;
    bool is_rotated;
    bool is_normed;
  };

  float gains[kTileColumns];
  float biases[kTileColumns];
  float frequencies[kHalfColumns];
  Half halves[2];
  Row rows[kMostTileRows];

  // By kTakers threads.
  __device__ void take(const Epilogue& epilogue, const TileRows& tile) {
    const int taker = thread_index() % kTakers;
#pragma unroll 1
    for (int column = taker; column < kTileColumns; column += kTakers)
      note_column(epilogue, tile.tile * kTileColumns + column, column);
#pragma unroll 1
    for (int row = taker; row < tile.count; row += kTakers) {
      const RopeEpilogue& rope = epilogue.rope;
      const RopeEpilogue::Place place = epilogue.kind == Epilogue::Kind::Rope
                                            ? rope.place(tile.first + row)
                                            : RopeEpilogue::Place{};
      rows[row] = {place.query_row < 0 ? kPadding : place.keys,
                   epilogue.scale.of_row(tile.first + row), static_cast<float>(place.position)};
    }
  }

 private:
  __device__ void note_column(const Epilogue& epilogue, int column, int at) {
    const bool exists = column < epilogue.columns;
    biases[at] = exists && epilogue.bias != nullptr ? epilogue.bias[column] : 0;
    if (exists && epilogue.kind == Epilogue::Kind::Residual)
      gains[at] = epilogue.residual.gain[column];
    if (epilogue.kind != Epilogue::Kind::Rope) return;
    const RopeEpilogue& rope = epilogue.rope;
    const int head = quotient(column, rope.kv.shape.head_size);
    const int channel = modulo(column, rope.kv.shape.head_size);
    const RopeEpilogue::Destination to =
        exists ? rope.locate({.query_row = 0, .keys = 0}, head) : RopeEpilogue::Destination{};
    gains[at] = to.gain != nullptr ? to.gain[channel] : 1;
    if (at < rope.kv.shape.head_size / 2) frequencies[at] = rope.frequencies[at];
    if (at % kHalfColumns != 0) return;
    halves[at / kHalfColumns] = {
        exists ? static_cast<std::uint16_t*>(to.base) + (to.offset + channel) : nullptr,
        head < rope.query_heads, to.rotated, to.gain != nullptr};
  }
};

}  // namespace draftgraph::kernels
