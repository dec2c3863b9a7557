// The main loop of every skinny product. At these sizes the time is the weights' trip from memory,
// so the loop exists to keep the bus busy.
//
// A block streams steps of 128 weight rows x 64 deep through a ring in shared memory, with the
// matching input beside each. Weights are the tensor cores' 16-row operand and the input the
// 8-column one, so 8 rows waste nothing. The ring is filled with weights before the wait for the
// previous launch, and the next launch is let in as the last loads go out, so that its blocks start
// filling their rings while this kernel's last blocks run the epilogue.
#pragma once

#include "device/gpu_code.cuh"
#include "ops/product.hpp"

namespace draftgraph::kernels {

inline constexpr int kStreamWarps = 8;
inline constexpr int kStreamThreads = kStreamWarps * kWarpSize;
inline constexpr int kStepRowBytes = kStepDepth * 2;
// Seven stages take just over half an H100 SM's shared memory. With fewer, two blocks of one launch
// can land on one SM, where they share its bandwidth and finish late.
inline constexpr int kMaxStages = 7;

constexpr int stage_bytes(int rows) { return (kTileColumns + rows) * kStepRowBytes; }

inline int ring_stages(const DeviceInfo& device, int rows, int other_bytes) {
  constexpr int kStaticBytes = 1024;
  const int room = device.shared_memory_per_block - kStaticBytes - other_bytes;
  return std::min(kMaxStages, room / stage_bytes(rows));
}

// A block's share of the work. Step s is depth slice s % steps_per_tile of tile s / steps_per_tile.
struct StreamRange {
  int begin = 0;
  int end = 0;
  int tile_columns = kTileColumns;
  // Weights that are read once pass through L2 without pushing anything else out. Of weights that
  // the next launch reads again, a quarter stay; keeping half of a 78 MB matrix is slower.
  bool read_again = false;
  bool release_next_launch = true;
};

// A warp's sums for 16 weight rows, by groups of 8 input rows; see multiply_add() for the layout.
template <int kRows>
struct TileSums {
  float4 group[kRows / 8];

  // Calls visit(input row, column within the tile, sum) for this lane's sums.
  template <typename Visit>
  __device__ void for_each(const Visit& visit) const {
    const int column = warp_index() * 16 + lane_index() / 4;
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) {
      const int row = i * 8 + lane_index() % 4 * 2;
      visit(row, column, group[i].x);
      visit(row + 1, column, group[i].y);
      visit(row, column + 8, group[i].z);
      visit(row + 1, column + 8, group[i].w);
    }
  }
};

template <typename T, int kRows>
class WeightStream {
 public:
  // `ring` is 128-byte aligned.
  __device__ WeightStream(const Operands& operands, const StreamRange& range, void* ring,
                          int stages)
      : operands_(operands),
        range_(range),
        steps_per_tile_(ceil_div(operands.depth, kStepDepth)),

        ring_(shared_address(ring)),
        stages_(stages),
        passing_(evict_first_policy()),
        staying_(range.read_again ? evict_normal_policy() : passing_) {}

  // input_row(r) gives the row of the input that stands for r. prepare() runs once, as the first
  // inputs load. finish_tile(tile, sums) takes a tile's sums over this block's steps of it.
  template <typename InputRow, typename Prepare, typename FinishTile>
  __device__ void run(const InputRow& input_row, const Prepare& prepare,
                      const FinishTile& finish_tile) {
    const Cursor first{range_.begin, range_.begin / steps_per_tile_,
                       range_.begin % steps_per_tile_};
    Cursor load = first;
    point_at_weights(load);
    for (int i = 0; i < stages_ - 1 && load.step < range_.end; ++i) load_weights(load);
    wait_for_previous_launch();

#pragma unroll
    for (int i = 0; i < kInputLoads; ++i) {
      inputs_[i] = operands_.input.row<const T>(input_row(min(loader_row(i), operands_.rows - 1)));
    }
    Cursor use = first;
    for (int i = 0; i < stages_ - 1; ++i, advance(use)) {
      if (use.step < range_.end) load_inputs(use);
      commit_copies();
    }
    prepare();

    for (use = first; use.step < range_.end;) {
      const int tile = use.tile;
      const int tile_end = min(range_.end, use.step + steps_per_tile_ - use.slice);
      TileSums<kRows> sums{};
#pragma unroll 1
      for (; use.step < tile_end; advance(use)) {
        if (range_.release_next_launch && use.step + stages_ >= range_.end) let_next_launch_start();
        wait_for_copies<kMaxStages - 2>(stages_ - 2);
        __syncthreads();  // this stage has landed, and the previous one is free

        if (load.step < range_.end) {
          load_inputs(load);
          load_weights(load);
        }
        commit_copies();
        multiply(use, sums);
      }

      finish_tile(tile, sums);
    }
  }

 private:
  static constexpr int kLoaderRows = kStreamThreads / 8;  // 8 threads load a row's 128 bytes
  static constexpr int kWeightLoads = kTileColumns / kLoaderRows;
  static constexpr int kInputLoads = ceil_div(kRows, kLoaderRows);

  struct Cursor {
    int step = 0;
    int tile = 0;
    int slice = 0;
    int stage = 0;
  };

  __device__ void advance(Cursor& cursor) const {
    ++cursor.step;
    if (++cursor.stage == stages_) cursor.stage = 0;
    if (++cursor.slice == steps_per_tile_) {
      cursor.slice = 0;
      ++cursor.tile;
    }
  }

  __device__ static int loader_row(int pass) { return pass * kLoaderRows + thread_index() / 8; }

  // Rows 0 to 127 of a stage are weights, and the rest input. Swizzling the 16-byte chunks keeps
  // both the copies and the matrix loads free of bank conflicts.
  //
  // The XOR must come last. If the stage is a separate addend, ptxas 13.0 may fold it into a copy
  // as a uniform register, which together with an L2 policy it encodes as an illegal instruction.
  __device__ std::uint32_t address(const Cursor& cursor, unsigned row, unsigned chunk) const {
    return (ring_ + cursor.stage * stage_bytes(kRows) + row * kStepRowBytes) ^
           (chunk ^ row % 8) * 16;
  }

  // Rows past the end, here and in the input, repeat the last one. Nobody reads their sums.
  __device__ void point_at_weights(const Cursor& cursor) {
#pragma unroll
    for (int i = 0; i < kWeightLoads; ++i) {
      const int column = cursor.tile * range_.tile_columns + loader_row(i);
      weights_[i] = operands_.weight.row<const T>(min(column, operands_.columns - 1));
    }
  }

  // This thread's 16 bytes of a row. Zeros stand in for depth past the end.
  struct Piece {
    int offset;
    int bytes;
  };
  __device__ Piece piece(const Cursor& cursor) const {
    const int offset = cursor.slice * kStepDepth + thread_index() % 8 * 8;
    const int left = operands_.depth - offset;
    return left > 0 ? Piece{offset, min(16, left * 2)} : Piece{0, 0};
  }

  // Also moves the cursor on.
  __device__ void load_weights(Cursor& cursor) {
    const auto [offset, bytes] = piece(cursor);
    const std::uint32_t to = address(cursor, loader_row(0), thread_index() % 8);
#pragma unroll
    for (int i = 0; i < kWeightLoads; ++i) {
      copy_streaming(to + i * kLoaderRows * kStepRowBytes, weights_[i] + offset, bytes,
                     i == 0 ? staying_ : passing_);
    }
    advance(cursor);
    if (cursor.slice == 0) point_at_weights(cursor);
  }

  __device__ void load_inputs(const Cursor& cursor) const {
    const auto [offset, bytes] = piece(cursor);
#pragma unroll
    for (int i = 0; i < kInputLoads; ++i) {
      if (loader_row(i) >= kRows) continue;
      copy_async(address(cursor, kTileColumns + loader_row(i), thread_index() % 8),
                 inputs_[i] + offset, bytes);
    }
  }

  __device__ void multiply(const Cursor& cursor, TileSums<kRows>& sums) const {
    const int lane = lane_index();
    const int weight_row = warp_index() * 16 + lane % 16;
    uint4 weights[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      weights[i] = load_matrices(address(cursor, weight_row, 2 * i + lane / 16));
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) {
      const int input_row = kTileColumns + i * 8 + lane % 8;
      const uint4 near = load_matrices(address(cursor, input_row, lane / 8));
      const uint4 far = load_matrices(address(cursor, input_row, 4 + lane / 8));
      multiply_add<T>(sums.group[i], weights[0], near.x, near.y);
      multiply_add<T>(sums.group[i], weights[1], near.z, near.w);
      multiply_add<T>(sums.group[i], weights[2], far.x, far.y);
      multiply_add<T>(sums.group[i], weights[3], far.z, far.w);
    }
  }

  const Operands& operands_;
  StreamRange range_;
  int steps_per_tile_;

  std::uint32_t ring_;
  int stages_;
  std::uint64_t passing_;
  std::uint64_t staying_;
  const T* weights_[kWeightLoads] = {};
  const T* inputs_[kInputLoads] = {};
};

// Calls make(T{}, std::integral_constant<int, padded rows>{}).
template <typename Make>
GpuCode for_stream_shape(DType dtype, int rows, const Make& make) {
  return for_element(dtype, [&](auto element) {
    switch (padded_rows(rows)) {
      case 8:
        return make(element, std::integral_constant<int, 8>{});
      case 16:
        return make(element, std::integral_constant<int, 16>{});
      case 32:
        return make(element, std::integral_constant<int, 32>{});
      default:
        return make(element, std::integral_constant<int, kMaxSkinnyRows>{});
    }
  });
}

}  // namespace draftgraph::kernels
