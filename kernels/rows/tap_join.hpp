// Puts a server's taps side by side in the drafter's type, as the taps' projection reads them.
#pragma once

#include <array>
#include <span>

#include "core/elements.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

inline constexpr int kMaxTapParts = 64;

// `parts` have one type and width. `joined` takes as many rows as it has, from `first_row` on.
void join_taps(Recorder& recorder, std::span<const Matrix> parts, int first_row,
               const Matrix& joined);

// The same as a kernel argument. A lane moves a few columns of every part.
struct TapJoin {
  static constexpr int kLaneColumns = 8;

  std::array<Strided<void>, kMaxTapParts> parts;
  int count = 0;
  int width = 0;
  DType dtype = DType::BF16;
  Elements joined;
  bool moves_words = false;  // 16 bytes at a time, since nothing is converted and all is aligned

  static TapJoin declare(Launch& launch, std::span<const Matrix> parts, const Matrix& joined);

  DRAFTGRAPH_PORTABLE int lanes() const { return ceil_div(width, kLaneColumns); }

  DRAFTGRAPH_PORTABLE void move(int from_row, int to_row, int lane) const {
    const int first = lane * kLaneColumns;
#ifdef __CUDA_ARCH__
    if (moves_words) return move_words(from_row, to_row, first);
#endif
    for (int part = 0; part < count; ++part) {
      const Elements from{parts[part], dtype};
      for (int column = first; column < std::min(first + kLaneColumns, width); ++column)
        joined.set(to_row, part * width + column, from.get(from_row, column));
    }
  }

#ifdef __CUDACC__
  __device__ void move_words(int from_row, int to_row, int column) const {
    constexpr int kAtOnce = 5;  // all the taps of most drafters, so that their loads overlap
    for (int first = 0; first < count; first += kAtOnce) {
      uint4 words[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i >= count) break;
        const auto* from = parts[first + i].row<const std::uint16_t>(from_row) + column;
        words[i] = __ldcs(reinterpret_cast<const uint4*>(from));
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i >= count) break;
        const int to_column = (first + i) * width + column;
        auto* to = joined.values.row<std::uint16_t>(to_row) + to_column;
        *reinterpret_cast<uint4*>(to) = words[i];
      }
    }
  }
#endif
};

// ---- Between tap_join.cpp and tap_join.cu.

// Called for each row and lane.
struct TapRowsJoin {
  TapJoin join;
  int first_row = 0;

  DRAFTGRAPH_PORTABLE void operator()(int row, int lane) const {
    join.move(first_row + row, row, lane);
  }
};

}  // namespace draftgraph::kernels
