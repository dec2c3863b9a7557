// A skinny product as a stage of a pipeline.
//
// It is stream-K: every block takes an equal share of steps, each 128 weight rows x 64 deep,
// whatever the weight's shape. A tile that spans blocks is summed in block order, from parts that
// they hand over:
//  - An elementwise epilogue is applied from registers by the block that starts the tile. It gets
//    there last, so the others' parts are usually waiting for it.
//  - One that needs whole rows is spread over all warps of all blocks.
#pragma once

#include "exchange/handover.cuh"
#include "gemm/epilogue.cuh"
#include "gemm/product.hpp"
#include "gemm/tile_sums.cuh"
#include "pipeline/program.cuh"
#include "pipeline/stage_gate.cuh"
#include "pipeline/stream_k.cuh"

namespace draftgraph::kernels {

static_assert(kStepDepth == kBoxWidth && kTileColumns * kBoxRowBytes == kSlotStreamBytes);

__device__ inline StreamK split_of(const SkinnyProduct& product) {
  return {product.epilogue.tiles(), ceil_div(product.operands.depth, kStepDepth), product.blocks};
}

__device__ inline void load_product(const SkinnyProduct& product, const StageMaps& maps,
                                    Loader& loader) {
  const bool weights = loader.role != kLateLoader;
  const TensorMap& map = maps[weights ? 0 : 1];
  // Only weights may be read while the launch before this one is still running.
  if (!weights) wait_for_previous_launch();
  // Weights pass through L2 without pushing anything else out.
  const std::uint64_t policy = weights ? evict_first_policy() : evict_normal_policy();
  const int tile_rows = weights ? product.epilogue.tile_columns : 0;
  const int bytes = weights ? kSlotStreamBytes : product.padded_rows * kBoxRowBytes;
  const StreamK split = split_of(product);
  const int first = split.begin(block_index());
  BoxCorner corner{quotient(first, split.steps_per_tile) * tile_rows,
                   modulo(first, split.steps_per_tile) * kStepDepth};
  const int depth = product.operands.depth;
  int left = split.begin(block_index() + 1) - first;
  loader.begin_stage();
#pragma unroll 1
  for (; left > 0; --left) {
    if (loader.ring.begin_fill(loader.role))
      loader.ring.fetch(loader.role, weights ? 0 : kSlotStreamBytes, map, corner, policy);
    loader.ring.end_fill(loader.role, bytes);
    corner.column += kStepDepth;
    if (corner.column >= depth) corner = {corner.row + tile_rows};
  }
}

// Calls visit(input row, address, number) for those of a lane's sums, numbered as in TileSums, that
// lie within `rows` x `columns` of a tile in memory.
template <int kRows, typename Word, typename Visit>
__device__ void for_each_place(Strided<Word> tile, int rows, int columns, int thread,
                               const Visit& visit) {
  const int first_row = thread % 4 * 2;
  const int column = thread / kWarpSize * 16 + thread % kWarpSize / 4;
  Word* first = tile.row(first_row) + column;
#pragma unroll
  for (int i = 0; i < kRows / 2; ++i) {
    const int down = i / 4 * 8 + i % 2;
    const int across = i / 2 % 2 * 8;
    if (down < rows - first_row && (columns >= kTileColumns || across < columns - column)) {
      visit(first_row + down, first + tile.index(down, across), i);
    }
  }
}

template <typename T, int kRows>
struct StageSums : TileSums<T, kRows> {
  using TileSums<T, kRows>::group;

  __device__ float& operator[](int i) {
    float4& four = group[i / 4];
    return i % 4 == 0 ? four.x : i % 4 == 1 ? four.y : i % 4 == 2 ? four.z : four.w;
  }

  // Gate and up are neighbouring weight rows, so lanes four apart trade a sum, and each is left
  // with both for one input row.
  __device__ void store_swiglu(const Epilogue& epilogue, int tile, const float* scales) const {
    const int odd = lane_index() / 4 % 2;
    const int column = (tile * kTileColumns + warp_index() * 16 + lane_index() / 4) / 2;
    const int columns_left = epilogue.columns / 2 - column;
    const int rows = epilogue.rows;
    int row = lane_index() % 4 * 2 + odd;
    T* out = epilogue.out.row<T>(row) + column;
    const std::ptrdiff_t group_stride = epilogue.out.index(8);
#pragma unroll
    for (const float4& sums : group) {
      const float scale = scales[row];
      const auto pair_up = [&](float first_row, float second_row) {
        const float other = __shfl_xor_sync(kAllLanes, odd != 0 ? first_row : second_row, 4);
        return T(swiglu((odd != 0 ? other : first_row) * scale,
                        (odd != 0 ? second_row : other) * scale));
      };
      const T near = pair_up(sums.x, sums.y);
      const T far = pair_up(sums.z, sums.w);
      if (row < rows && columns_left > 0) out[0] = near;
      if (row < rows && columns_left > 4) out[4] = far;
      row += 8;
      out += group_stride;
    }
  }
};

// Four lanes add up each row's squares.
template <int kRows>
__device__ void find_row_scales(const Epilogue& epilogue, float* scales) {
  constexpr int kRowsAtOnce = kMathThreads / 4;
  constexpr int kAtOnce = 8;
  const int thread = thread_index();
#pragma unroll 1
  for (int first_row = 0; first_row < kRows; first_row += kRowsAtOnce) {
    const int row = first_row + thread / 4;
    const int parts = row < epilogue.rows ? epilogue.scale.parts : 0;
    const float* squares = epilogue.scale.squares.row(row);
    float sum = 0;
#pragma unroll 1
    for (int first = thread % 4; first < parts; first += 4 * kAtOnce) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        sum += first + 4 * i < parts ? __ldcg(squares + (first + 4 * i)) : 0;
    }
    sum = lane_sum(sum, 4);
    if (thread % 4 == 0 && row < kRows) scales[row] = epilogue.scale.from_sum_of_squares(sum);
  }
  meet<kMathThreads>(kMathOnly);
}

// A RowFinisher's source: the blocks' parts of a tile's row, added in their order.
struct SummedParts {
  static constexpr int kAtOnce = 8;  // all of them, for the published shapes on one rank
  using Loading = HandedFours<kAtOnce>;

  const SkinnyProduct& product;
  const StreamK& split;
  const GridSync& sync;

  __device__ Loading start(int row, int tile) const {
    const int first = split.first_block(tile);
    Loading parts(product.part(first + tile).row(row) + std::ptrdiff_t{4} * lane_index(),
                  product.epilogue.rows * kTileColumns, split.last_block(tile) + 1 - first);
    parts.for_each([](const uint4* from, uint4& words) { peek(from, words); });
    return parts;
  }

  __device__ float4 total(Loading& parts) const {
#pragma unroll 1
    for (float4 sum{};; parts = parts.next()) {
      take_over(sync, [&](const auto& visit) { parts.for_each(visit); });
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) add_scaled(sum, parts[i]);
      if (parts.count <= kAtOnce) return sum;
    }
  }
};

template <typename T>
class ProductStage {
 public:
  __device__ ProductStage(const SkinnyProduct& product, const GridSync& sync)
      : product_(product), epilogue_(product.epilogue), split_(split_of(product)), sync_(sync) {}

  __device__ __forceinline__ void run(Ring& ring) const {
    if (epilogue_.is_elementwise()) {
      MathGate::wait();
      multiply<true>(ring, [&](int tile, int first, int end, auto& sums) {
        if (first > 0) return hand_over_sums(sums);
        if (end < split_.steps_per_tile) add_later_parts(tile, sums);
        finish_elements(tile, sums);
      });
      return;
    }
    RowFinisher<T> finisher(epilogue_);
    finisher.prepare(kMathWarps);
    MathGate::wait();
    // From one part to the next the block or the tile goes up, so their sum tells them apart.
    multiply<false>(ring, [&](int tile, int /*first*/, int /*end*/, auto& sums) {
      hand_over_part(block_index() + tile, sums);
    });
    finisher.run(SummedParts{product_, split_, sync_});
  }

 private:
  __device__ static float* scales() {
    static_assert(kMaxSkinnyRows <= kMathScratchFloats);
    return reinterpret_cast<float*>(math_scratch());
  }

  // Calls finish(tile, first slice, end slice, sums) for each of the block's parts.
  template <bool kNeedsScales, int kRows = 8, typename Finish>
  __device__ __forceinline__ void multiply(Ring& ring, const Finish& finish) const {
    if constexpr (kRows < kMaxSkinnyRows) {
      if (product_.padded_rows > kRows)
        return multiply<kNeedsScales, padded_rows(kRows + 1)>(ring, finish);
    }
    bool has_scales = !kNeedsScales;
    split_.for_each_part([&](int tile, int first, int end) {
      StageSums<T, kRows> sums;
      const auto place = sums.place(thread_index());
#pragma unroll 1
      for (int slice = first; slice < end;) {
        // The scales wait until the ring has been emptied, so that the bus is busy while they load.
        constexpr int kStepsToCatchUp = 20;
        const bool wants_scales = !has_scales && first == 0;
#pragma unroll 1
        for (const int stop = wants_scales ? min(end, kStepsToCatchUp) : end; slice < stop;
             ++slice) {
          ring.drain(
              [&](std::uint32_t slot) { sums.add_boxes(slot, slot + kSlotStreamBytes, place); });
        }
        if (wants_scales) find_row_scales<kRows>(epilogue_, scales());
        has_scales |= wants_scales;
      }
      finish(tile, first, end, sums);
    });
  }

  template <int kRows>
  __device__ void hand_over_part(int index, StageSums<T, kRows>& sums) const {
    for_each_place<kRows>(product_.part(index), epilogue_.rows, kTileColumns, thread_index(),
                          [&](int /*row*/, std::uint32_t* to, int i) { hand_over(to, sums[i]); });
  }

  // The same thread of another block takes these over, so they keep their layout.
  __device__ std::uint32_t* own_words(int block, int rows) const {
    return product_.parts + (block * rows * kTileColumns + thread_index() * 4);
  }

  template <int kRows>
  __device__ void hand_over_sums(const StageSums<T, kRows>& sums) const {
    std::uint32_t* to = own_words(block_index(), kRows);
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i)
      hand_over(to + std::ptrdiff_t{i} * 8 * kTileColumns, sums.group[i]);
  }

  template <int kRows>
  __device__ void add_later_parts(int tile, StageSums<T, kRows>& sums) const {
#pragma unroll 1
    for (int block = block_index() + 1; split_.begin(block) < (tile + 1) * split_.steps_per_tile;
         ++block) {
      // Past 96 rows, the registers cannot hold a whole part beside the sums.
      constexpr int kAtOnce = kRows > 96 ? kRows / 16 : kRows / 8;
#pragma unroll
      for (int first = 0; first < kRows / 8; first += kAtOnce) {
        HandedFours<kAtOnce> part(
            own_words(block, kRows) + std::ptrdiff_t{first} * 8 * kTileColumns, 8 * kTileColumns,
            kAtOnce);
        take_over(sync_, [&](const auto& visit) { part.for_each(visit); });
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) add_scaled(sums.group[first + i], part[i]);
      }
    }
  }

  template <int kRows>
  __device__ void finish_elements(int tile, StageSums<T, kRows>& sums) const {
    if (epilogue_.kind == Epilogue::Kind::Swiglu)
      return sums.store_swiglu(epilogue_, tile, scales());
    const int first = tile * kTileColumns;
    for_each_place<kRows>(
        Strided<float>{epilogue_.out.row<float>(0) + first, epilogue_.out.stride}, epilogue_.rows,
        epilogue_.columns - first, thread_index(),
        [&](int row, float* to, int i) { store_global(to, sums[i] * scales()[row]); });
  }

  const SkinnyProduct& product_;
  const Epilogue& epilogue_;
  StreamK split_;
  const GridSync& sync_;
};

struct ProductKind {
  using Arguments = SkinnyProduct;
  static constexpr StageKind kKind = StageKind::Product;

  __device__ __forceinline__ static void load(const SkinnyProduct& product, const StageMaps& maps,
                                              Loader& loader) {
    load_product(product, maps, loader);
  }
  template <typename T>
  __device__ __forceinline__ static void run(const SkinnyProduct& product, const GridSync& sync,
                                             Ring& ring) {
    ProductStage<T>(product, sync).run(ring);
  }
};

}  // namespace draftgraph::kernels
