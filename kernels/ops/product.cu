// The skinny product gives every block an equal run of steps, whatever the weight's shape. A tile
// that spans blocks is summed, in block order, by the last of them to finish, which then has whole
// rows of it for the epilogue.
#include "device/epilogue.cuh"
#include "device/weight_stream.cuh"
#include "ops/product.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kResultStride = kTileColumns + 4;  // spreads a warp's stores over the banks

struct EvenSplit {
  int steps_per_tile;
  int steps;
  int blocks;

  __device__ int begin(int block) const { return steps * block / blocks; }
  __device__ int owner(int step) const { return ((step + 1) * blocks - 1) / steps; }
};

// Returns whether this block is left with the tile's complete sums.
template <int kRows>
__device__ bool combine_blocks(const SkinnyProduct& product, const EvenSplit& split, int tile,
                               TileSums<kRows>& sums) {
  constexpr int kGroups = kRows / 8;
  const int tile_begin = tile * split.steps_per_tile;
  const int first = split.owner(tile_begin);
  const int last = split.owner(tile_begin + split.steps_per_tile - 1);
  if (first == last) return true;
  // A block shares at most two tiles: the one it ends in, where it comes first, and one before.
  const auto partial = [&](int block, int group) {
    const int slot = block * 2 + (block == first ? 1 : 0);
    return reinterpret_cast<float4*>(product.partials) +
           ((slot * kGroups + group) * kStreamThreads + thread_index());
  };
#pragma unroll
  for (int i = 0; i < kGroups; ++i) *partial(block_index(), i) = sums.group[i];
  if (!is_last_to_arrive(product.counters + first, last - first + 1)) return false;

  constexpr int kBlocksAtOnce = kGroups < 4 ? 8 / kGroups : 1;  // keeps 8 or so loads in flight
  sums = {};
  for (int block = first; block <= last; block += kBlocksAtOnce) {
    TileSums<kRows> shares[kBlocksAtOnce] = {};
#pragma unroll
    for (int j = 0; j < kBlocksAtOnce; ++j) {
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        if (block + j <= last) shares[j].group[i] = load_past_l1(partial(block + j, i));
      }
    }
#pragma unroll
    for (int j = 0; j < kBlocksAtOnce; ++j) {
#pragma unroll
      for (int i = 0; i < kGroups; ++i) add_scaled(sums.group[i], shares[j].group[i]);
    }
  }
  return true;
}

// Four lanes add up each row's squares.
__device__ void find_row_scales(const Epilogue& epilogue, float* scales) {
  static_assert(kStreamThreads == 4 * kMaxSkinnyRows);
  const int row = thread_index() / 4;
  float sum = 0;
  if (row < epilogue.rows) {
#pragma unroll 8
    for (int part = thread_index() % 4; part < epilogue.scale.parts; part += 4) {
      sum += epilogue.scale.squares.row(row)[part];
    }
  }
  sum = lane_sum(sum, 4);
  if (thread_index() % 4 == 0) scales[row] = epilogue.scale.from_sum_of_squares(sum);
}

template <typename T, int kRows>
__global__ void __launch_bounds__(kStreamThreads, 1)
    skinny_product_kernel(const __grid_constant__ SkinnyProduct product, int stages) {
  extern __shared__ __align__(128) float dynamic_memory[];
  const Strided<float> results{dynamic_memory, kResultStride};  // kRows rows, and then the ring
  static_assert(sizeof(float) * kRows * kResultStride % 128 == 0);
  __shared__ float scales[kMaxSkinnyRows];

  const Epilogue& epilogue = product.epilogue;
  const int steps_per_tile = ceil_div(product.operands.depth, kStepDepth);
  const EvenSplit split{steps_per_tile, steps_per_tile * epilogue.tiles(), product.blocks};
  const StreamRange range{split.begin(block_index()), split.begin(block_index() + 1),
                          epilogue.tile_columns, false, !epilogue.mailbox.has_peers()};

  const auto finish_tile = [&](int tile, TileSums<kRows>& sums) {
    if (!combine_blocks(product, split, tile, sums)) return;
    sums.for_each(
        [&](int row, int column, float sum) { results.row(row)[column] = sum * scales[row]; });
    __syncthreads();
    for (int row = warp_index(); row < epilogue.rows; row += kStreamWarps) {
      send_row(epilogue, {row, tile, results.row(row)});
    }
    for (int row = warp_index(); row < epilogue.rows; row += kStreamWarps) {
      finish_row<T>(epilogue, {row, tile, results.row(row)});
    }
  };
  WeightStream<T, kRows>(product.operands, range, results.row(kRows), stages)
      .run([](int row) { return row; }, [&] { find_row_scales(epilogue, scales); }, finish_tile);
}

constexpr int kLoneWarps = 16;

template <typename T>
__global__ void __launch_bounds__(kLoneWarps* kWarpSize)
    lone_epilogue_kernel(const __grid_constant__ LoneEpilogue lone) {
  __shared__ __align__(16) float sums[kLoneWarps][kTileColumns];
  const Epilogue& epilogue = lone.epilogue;
  if (!epilogue.mailbox.has_peers()) let_next_launch_start();
  wait_for_previous_launch();

  const int tiles = epilogue.tiles();
  for (int item = block_index() * kLoneWarps + warp_index(); item < epilogue.rows * tiles;
       item += block_count() * kLoneWarps) {
    const TileRow at{item / tiles, item % tiles, sums[warp_index()]};
    float squares = 0;
    for (int part = lane_index(); part < epilogue.scale.parts; part += kWarpSize) {
      squares += epilogue.scale.squares.row(at.row)[part];
    }
    const bool embedding = lone.tokens != nullptr;
    const int from = embedding ? lone.tokens[at.row] - lone.first_token : at.row;
    const bool present = !embedding || (from >= 0 && from < lone.token_count);
    float values[kColumnsPerLane] = {};
#pragma unroll
    for (int i = 0; i < kColumnsPerLane; ++i) {
      const int offset = lane_index() + i * kWarpSize;
      const int column = at.tile * epilogue.tile_columns + offset;
      if (!present || offset >= epilogue.tile_columns || column >= epilogue.columns) continue;
      values[i] = embedding ? static_cast<float>(lone.source.row<const T>(from)[column])
                            : lone.source.row<const float>(from)[column];
    }
    const float scale = epilogue.scale.from_sum_of_squares(lane_sum(squares));
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kColumnsPerLane; ++i) {
      at.sums[lane_index() + i * kWarpSize] = values[i] * scale;
    }
    __syncwarp();
    send_row(epilogue, at);
    finish_row<T>(epilogue, at);
  }
}

}  // namespace

GpuCode skinny_product_on_gpu(const Rank& rank, const SkinnyProduct& product) {
  return for_stream_shape(
      product.operands.dtype, product.operands.rows, [&](auto element, auto rows) {
        constexpr int kRows = decltype(rows)::value;
        const int result_bytes = kRows * kResultStride * static_cast<int>(sizeof(float));
        const int stages = ring_stages(rank.device_info(), kRows, result_bytes);
        return kernel_code(
            rank, skinny_product_kernel<decltype(element), kRows>,
            {dim3(product.blocks), kStreamThreads, result_bytes + stages * stage_bytes(kRows)},
            product, stages);
      });
}

GpuCode lone_epilogue_on_gpu(const Rank& rank, const LoneEpilogue& lone) {
  const Epilogue& epilogue = lone.epilogue;
  // Blocks that wait for peers must all be resident.
  const int limit = rank.sm_budget() * (epilogue.mailbox.has_peers() ? 1 : 4);
  const int blocks = std::min(limit, ceil_div(epilogue.rows * epilogue.tiles(), kLoneWarps));
  return for_element(epilogue.dtype, [&](auto element) {
    return kernel_code(rank, lone_epilogue_kernel<decltype(element)>,
                       {dim3(blocks), kLoneWarps * kWarpSize}, lone);
  });
}

}  // namespace draftgraph::kernels
