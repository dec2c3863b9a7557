// A product's epilogue, by rows. A warp takes some tiles of one row, four columns in each lane.
#pragma once

#include "exchange/exchange.cuh"
#include "gemm/epilogue.hpp"

namespace draftgraph::kernels {

static_assert(kTileColumns == 4 * kWarpSize);

// The epilogues that a RowFinisher's code is built for: all, or one kind without peers, which takes
// far fewer registers.
struct AnyEpilogue {
  __device__ static Epilogue::Kind kind(const Epilogue& epilogue) { return epilogue.kind; }
  __device__ static bool has_peers(const Epilogue& epilogue) {
    return epilogue.mailbox.has_peers();
  }
};
template <Epilogue::Kind kKind>
struct LocalEpilogue {
  __device__ static Epilogue::Kind kind(const Epilogue& /*epilogue*/) { return kKind; }
  __device__ static bool has_peers(const Epilogue& /*epilogue*/) { return false; }
};

// Spreads the rows' tiles over the first `block_warps` warps of every block. Warps go in increasing
// order, so ranks cannot wait on each other in a cycle, whatever their grids.
template <typename T, typename BuiltFor = AnyEpilogue>
class RowFinisher {
 public:
  __device__ explicit RowFinisher(const Epilogue& epilogue) : epilogue_(epilogue) {}

  // Does what it can ahead of time: it reads nothing that the stage before may be writing.
  __device__ void prepare(int block_warps) {
    warps_ = block_warps * block_count();
    tiles_ = epilogue_.tiles();
    warps_per_row_ = max(1, min(quotient(warps_, epilogue_.rows), tiles_));
    const int warp = uniform_warp_index() * block_count() + block_index();
    row_ = quotient(warp, warps_per_row_);
    first_tile_ = modulo(warp, warps_per_row_);
    if (row_ < epilogue_.rows && kind() == Epilogue::Kind::Rope) find_rotation();
  }

  // source.start(row, tile) starts to load a lane's four sums, and source.total() gives them.
  template <typename Source>
  __device__ __forceinline__ void run(const Source& source) {
    while (row_ < epilogue_.rows) {
      // Nothing waits for the first load, which is usually the only one, until the sums are on
      // their way.
      const float* parts = epilogue_.scale.squares.row(row_) + lane_index();
      const int parts_left = epilogue_.scale.parts - lane_index();
      float squares = parts_left > 0 ? parts[0] : 0;
#pragma unroll 1
      for (int i = kWarpSize; i < parts_left; i += kWarpSize) squares += parts[i];
      // Each turn starts one tile's loads and then finishes the tile before.
      Tile tile;
      typename Source::Loading loading{};
#pragma unroll 1
      for (int next = first_tile_; next < tiles_ + warps_per_row_; next += warps_per_row_) {
        const Tile previous = tile;
        float4 sums{};
        if (next != first_tile_) {
          const float scale = epilogue_.scale.parts == 0
                                  ? 1
                                  : epilogue_.scale.from_sum_of_squares(lane_sum(squares));
          sums = scale_and_send(previous, source.total(loading), scale);
        }
        if (next < tiles_) {
          tile = open(next);
          loading = source.start(row_, next);
        }
        if (next != first_tile_) finish(previous, sums);
      }
      if (warps_ >= epilogue_.rows) return;
      row_ += warps_;
      if (row_ < epilogue_.rows && kind() == Epilogue::Kind::Rope) find_rotation();
    }
  }

 private:
  // A lane's part of a tile, and what it needs from memory.
  struct Tile {
    int index = 0;
    int column = 0;
    int count = 0;  // of its four columns that exist
    float4 gain{1, 1, 1, 1};
    float4 residual{};
    RopeEpilogue::Destination head;
  };

  __device__ Epilogue::Kind kind() const { return BuiltFor::kind(epilogue_); }
  __device__ bool has_peers() const { return BuiltFor::has_peers(epilogue_); }

  __device__ Tile open(int index) const {
    const int offset = lane_index() * 4;
    Tile tile{index, index * epilogue_.tile_columns + offset};
    tile.count = min(epilogue_.tile_columns - offset, epilogue_.columns - tile.column);
    if (tile.count <= 0) return tile;
    if (kind() == Epilogue::Kind::Residual) {
      const ResidualEpilogue& out = epilogue_.residual;
      tile.gain = load_four(out.gain + tile.column, tile.count);
      if (out.accumulate)
        tile.residual = load_four(out.residual.row(row_) + tile.column, tile.count);
    } else if (kind() == Epilogue::Kind::Rope) {
      tile.head =
          epilogue_.rope.locate(place_, quotient(tile.column, epilogue_.rope.kv.shape.head_size));
      if (tile.head.gain != nullptr) tile.gain = load_four(tile.head.gain + within_head_, 4);
    }
    return tile;
  }

  __device__ float4 scale_and_send(const Tile& tile, float4 sums, float scale) const {
    sums = times(sums, {scale, scale, scale, scale});
    if (has_peers()) post(epilogue_.mailbox, channel(tile), sums);
    return sums;
  }

  __device__ void finish(const Tile& tile, float4 sums) const {
    if (has_peers()) {
      sums = collect_all<float4>(epilogue_.mailbox, channel(tile),
                                 [](float4& sum, const float4& share) { add_scaled(sum, share); });
    }
    // Few models have one, so it is not worth registers to load it early.
    if (epilogue_.bias != nullptr)
      add_scaled(sums, load_four(epilogue_.bias + tile.column, tile.count));
    switch (kind()) {
      case Epilogue::Kind::Store:
        store_four(epilogue_.out.row<float>(row_) + tile.column, tile.count, sums);
        break;
      case Epilogue::Kind::Swiglu:
        finish_swiglu(tile, sums);
        break;
      case Epilogue::Kind::Narrow:
        if (epilogue_.applies_gelu) sums = {gelu(sums.x), gelu(sums.y), gelu(sums.z), gelu(sums.w)};
        store_four(epilogue_.out.row<T>(row_) + tile.column, tile.count, sums);
        break;
      case Epilogue::Kind::Residual:
        finish_residual(tile, sums);
        break;
      case Epilogue::Kind::Rope:
        finish_heads(tile, sums);
        break;
      case Epilogue::Kind::Winners:
        __builtin_unreachable();
    }
  }

  __device__ static float sum_of_squares(const float4& four, int count) {
    return (count > 0 ? four.x * four.x : 0) + (count > 1 ? four.y * four.y : 0) +
           (count > 2 ? four.z * four.z : 0) + (count > 3 ? four.w * four.w : 0);
  }
  __device__ int channel(const Tile& tile) const { return row_ * tiles_ + tile.index; }

  __device__ void find_rotation() {
    const RopeEpilogue& rope = epilogue_.rope;
    const int half = rope.kv.shape.head_size / 2;
    within_head_ = modulo(lane_index() * 4, 2 * half);
    const bool low = within_head_ < half;
    partner_ = lane_index() + (low ? half : -half) / 4;
    const float4 frequency = load_four(rope.frequencies + (within_head_ - (low ? 0 : half)), 4);
    place_ = rope.place(row_);
    const auto turn = [&](float rate, float& sine, float& cosine) {
      sine_and_cosine(static_cast<float>(place_.position) * rate, sine, cosine);
      sine *= low ? -rope.magnitude : rope.magnitude;
      cosine *= rope.magnitude;
    };
    turn(frequency.x, sine_.x, cosine_.x);
    turn(frequency.y, sine_.y, cosine_.y);
    turn(frequency.z, sine_.z, cosine_.z);
    turn(frequency.w, sine_.w, cosine_.w);
  }

  __device__ void finish_swiglu(const Tile& tile, const float4& sums) const {
    T* out = epilogue_.out.row<T>(row_) + tile.column / 2;
    const float low = swiglu(sums.x, sums.y);
    if (tile.count >= 4 && is_aligned(out, 4)) {
      *reinterpret_cast<std::uint32_t*>(out) = pack<T>(low, swiglu(sums.z, sums.w));
      return;
    }
    if (tile.count >= 2) out[0] = T(low);
    if (tile.count >= 4) out[1] = T(swiglu(sums.z, sums.w));
  }

  __device__ void finish_residual(const Tile& tile, float4 values) const {
    const ResidualEpilogue& out = epilogue_.residual;
    add_scaled(values, tile.residual);
    store_four(out.residual.row(row_) + tile.column, tile.count, values);
    store_four(out.scaled.row<T>(row_) + tile.column, tile.count, times(values, tile.gain));
    if (out.tap.data != nullptr) store_four(out.tap.row<T>(row_) + tile.column, tile.count, values);
    const float squares = lane_sum(sum_of_squares(values, tile.count));
    if (lane_index() == 0) out.squares.row(row_)[tile.index] = squares;
  }

  __device__ void finish_heads(const Tile& tile, float4 values) const {
    const RopeEpilogue& rope = epilogue_.rope;
    const int size = rope.kv.shape.head_size;
    if (__any_sync(kAllLanes, tile.head.gain != nullptr)) {
      float scale = 1;
#pragma unroll 1
      for (int first = 0; first < epilogue_.tile_columns; first += size) {
        const bool mine = lane_index() * 4 - within_head_ == first && tile.head.gain != nullptr;
        const float squares = lane_sum(sum_of_squares(values, mine ? 4 : 0));
        if (mine) scale = rsqrtf(__fdividef(squares, static_cast<float>(size)) + rope.epsilon);
      }
      values = times(times(values, {scale, scale, scale, scale}), tile.gain);
    }
    const auto across = [&](float value) { return __shfl_sync(kAllLanes, value, partner_); };
    float4 rotated = times(values, cosine_);
    add_scaled(
        rotated,
        times({across(values.x), across(values.y), across(values.z), across(values.w)}, sine_));
    if (tile.head.offset < 0) return;
    store_four(static_cast<T*>(tile.head.base) + (tile.head.offset + within_head_), 4,
               tile.head.rotated ? rotated : values);
  }

  const Epilogue& epilogue_;
  int warps_ = 0;
  int tiles_ = 0;
  int warps_per_row_ = 1;
  int row_ = 0;
  int first_tile_ = 0;
  RopeEpilogue::Place place_;
  int within_head_ = 0;
  int partner_ = 0;  // the lane with the other half of this one's pairs
  float4 sine_{};
  float4 cosine_{};
};

}  // namespace draftgraph::kernels
