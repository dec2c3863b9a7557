// The epilogue of a wide product's tile. wgmma leaves each warp 16 columns of every row, and an
// epilogue wants whole rows, so the sums pass through shared memory, 32 rows at a time.
//
// Nothing else runs on the SM meanwhile, so unlike gemm/epilogue.cuh this is laid out for few
// instructions: eight lanes take a row, each with four columns from every 32. A pair of channels
// that RoPE turns then lies in one lane.
#pragma once

#include "gemm/wide_notes.cuh"
#include "gemm/wide_ring.cuh"

namespace draftgraph::kernels {

inline constexpr int kRowLanes = 8;
inline constexpr int kChunkRows = kWideMathThreads / kRowLanes;
inline constexpr int kChunkStride = kTileColumns + 4;  // padded for the banks
inline constexpr int kQuarters = 4;
inline constexpr int kQuarterColumns = kTileColumns / kQuarters;

struct WideScratch {
  float chunk[kChunkRows][kChunkStride];
  TileNotes notes[2];  // one tile's are taken while another's are read
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

enum WideBarrier : std::uint8_t { kWideMath = 1, kNotesTaken };

using WideSums = float4[kMostTileRows / 8];
using Quarters = float4[kQuarters];

// What a lane has of a tile's columns.
class LaneColumns {
 public:
  __device__ LaneColumns(const Epilogue& epilogue, const TileRows& rows)
      : offset_(thread_index() % kRowLanes * 4),
        first_(rows.tile * kTileColumns + offset_),
        left_(epilogue.columns - first_) {}

  __device__ int first() const { return first_; }
  __device__ bool has(int quarter) const { return quarter * kQuarterColumns < left_; }
  // From a whole tile's row in shared memory.
  __device__ float4 of(const float* row, int quarter) const {
    return *reinterpret_cast<const float4*>(row + (offset_ + quarter * kQuarterColumns));
  }
  template <typename Element>
  __device__ __forceinline__ void store(Element* row, const Quarters& values) const {
#pragma unroll
    for (int i = 0; i < kQuarters; ++i) {
      if (has(i)) store_aligned_four(row + first_ + std::ptrdiff_t{i} * kQuarterColumns, values[i]);
    }
  }

 private:
  int offset_;
  int first_;
  int left_;
};

__device__ inline float sum_of_squares(const float4& four) {
  return four.x * four.x + four.y * four.y + (four.z * four.z + four.w * four.w);
}

// All math threads make each call.
template <typename T>
class WideEpilogue {
 public:
  __device__ WideEpilogue(const Epilogue& epilogue, const TileRows& rows, const TileNotes& notes,
                          WideScratch& scratch)
      : epilogue_(epilogue), rows_(rows), notes_(notes), scratch_(scratch), lane_(epilogue, rows) {}

  __device__ __forceinline__ void run(const WideSums& sums) const {
    Quarters residuals = {};  // a chunk ahead, since nothing else here waits for memory
    load_residuals(my_row_, residuals);
#pragma unroll 1
    for (int first = 0; first < rows_.count; first += kChunkRows) {
      meet<kWideMathThreads>(kWideMath);  // the chunk before has been read
      spread(sums, first / kChunkRows);
      meet<kWideMathThreads>(kWideMath);
      const int row = first + my_row_;
      const TileNotes::Row& note = notes_.rows[min(row, rows_.count - 1)];
      Quarters values;
#pragma unroll
      for (int i = 0; i < kQuarters; ++i) {
        values[i] = lane_.of(notes_.biases, i);
        add_scaled(values[i], lane_.of(scratch_.chunk[my_row_], i), note.scale);
      }
      if (epilogue_.kind == Epilogue::Kind::Residual) {
#pragma unroll
        for (int i = 0; i < kQuarters; ++i) add_scaled(values[i], residuals[i]);
        load_residuals(row + kChunkRows, residuals);
        finish_residual(rows_.first + row, row < rows_.count, values);
      } else if (epilogue_.kind == Epilogue::Kind::Rope) {
        epilogue_.rope.kv.shape.head_size == kTileColumns
            ? finish_heads<kQuarters>(note, row < rows_.count, values)
            : finish_heads<kQuarters / 2>(note, row < rows_.count, values);
      } else if (row < rows_.count) {
        finish_elements(rows_.first + row, values);
      }
    }
  }

 private:
  // Registers have no index, so each chunk has its own code.
  template <int kFirst = 0, int kCount = kMostTileRows / kChunkRows>
  __device__ __forceinline__ void spread(const WideSums& sums, int chunk) const {
    if constexpr (kCount > 1) {
      if (chunk < kFirst + kCount / 2) return spread<kFirst, kCount / 2>(sums, chunk);
      spread<kFirst + kCount / 2, kCount / 2>(sums, chunk);
    } else {
#pragma unroll
      for (int i = 0; i < kChunkRows / 8; ++i) {
        const float4& four = sums[kFirst * kChunkRows / 8 + i];
        float* to = spread_to_ + std::ptrdiff_t{i} * 8 * kChunkStride;
        store_shared(to, four.x);
        store_shared(to + kChunkStride, four.y);
        store_shared(to + 8, four.z);
        store_shared(to + kChunkStride + 8, four.w);
      }
    }
  }

  __device__ __forceinline__ void load_residuals(int row, Quarters& residuals) const {
    const ResidualEpilogue& out = epilogue_.residual;
    if (!out.accumulate || row >= rows_.count) return;
    const auto* from =
        reinterpret_cast<const float4*>(out.residual.row(rows_.first + row) + lane_.first());
#pragma unroll
    for (int i = 0; i < kQuarters; ++i) {
      if (lane_.has(i)) residuals[i] = __ldcg(from + std::ptrdiff_t{i} * kRowLanes);
    }
  }

  __device__ __forceinline__ void finish_elements(int row, Quarters& values) const {
    if (epilogue_.kind == Epilogue::Kind::Store)
      return lane_.store(epilogue_.out.row<float>(row), values);
    if (epilogue_.kind == Epilogue::Kind::Swiglu) {
      std::uint32_t pairs[kQuarters];
#pragma unroll
      for (int i = 0; i < kQuarters; ++i)
        pairs[i] = pack<T>(swiglu(values[i].x, values[i].y), swiglu(values[i].z, values[i].w));
      auto* out = reinterpret_cast<std::uint32_t*>(epilogue_.out.row<T>(row) + lane_.first() / 2);
#pragma unroll
      for (int i = 0; i < kQuarters; ++i) {
        if (lane_.has(i)) out[std::ptrdiff_t{i} * kRowLanes] = pairs[i];
      }
      return;
    }
    if (epilogue_.applies_gelu) {
#pragma unroll
      for (float4& four : values) four = {gelu(four.x), gelu(four.y), gelu(four.z), gelu(four.w)};
    }
    lane_.store(epilogue_.out.row<T>(row), values);
  }

  // Columns past the last are zero.
  __device__ __forceinline__ void finish_residual(int row, bool exists, Quarters& values) const {
    const ResidualEpilogue& out = epilogue_.residual;
    float squares = 0;
#pragma unroll
    for (const float4& four : values) squares += sum_of_squares(four);
    squares = lane_sum(squares, kRowLanes);
    if (!exists) return;
    lane_.store(out.residual.row(row), values);
    if (out.tap.data != nullptr) lane_.store(out.tap.row<T>(row), values);
#pragma unroll
    for (int i = 0; i < kQuarters; ++i) values[i] = times(values[i], lane_.of(notes_.gains, i));
    lane_.store(out.scaled.row<T>(row), values);
    if (lane_.first() % kTileColumns == 0 && lane_.has(0))
      out.squares.row(row)[rows_.tile] = squares;
  }

  // A head has kEach quarters.
  template <int kEach>
  __device__ __forceinline__ void finish_heads(const TileNotes::Row& note, bool exists,
                                               Quarters& values) const {
    const RopeEpilogue& rope = epilogue_.rope;
#pragma unroll
    for (int first = 0; first < kQuarters; first += kEach) {
      const TileNotes::Half& head = notes_.halves[first / 2];
      if (head.is_normed) {
        float squares = 0;
#pragma unroll
        for (int i = first; i < first + kEach; ++i) squares += sum_of_squares(values[i]);
        const float scale =
            rsqrtf(lane_sum(squares, kRowLanes) / (kEach * kQuarterColumns) + rope.epsilon);
#pragma unroll
        for (int i = first; i < first + kEach; ++i)
          values[i] =
              times(times(values[i], {scale, scale, scale, scale}), lane_.of(notes_.gains, i));
      }
      if (head.is_rotated) {
#pragma unroll
        for (int i = 0; i < kEach / 2; ++i) {
          rotate(note.position, lane_.of(notes_.frequencies, i), values[first + i],
                 values[first + i + kEach / 2]);
        }
      }
      const std::ptrdiff_t offset = head.is_query ? note.queries : note.keys;
      if (!exists || offset < 0 || head.first == nullptr) continue;
      T* out = reinterpret_cast<T*>(head.first) + (offset + lane_.first() % kTileColumns);
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        store_aligned_four(out + std::ptrdiff_t{i} * kQuarterColumns, values[first + i]);
    }
  }

  __device__ __forceinline__ void rotate(float position, const float4& frequencies, float4& low,
                                         float4& high) const {
    const float magnitude = epilogue_.rope.magnitude;
    const auto turn = [&](float frequency, float& a, float& b) {
      float sine = 0;
      float cosine = 0;
      sine_and_cosine(position * frequency, sine, cosine);
      const float turned = magnitude * (a * cosine - b * sine);
      b = magnitude * (b * cosine + a * sine);
      a = turned;
    };
    turn(frequencies.x, low.x, high.x);
    turn(frequencies.y, low.y, high.y);
    turn(frequencies.z, low.z, high.z);
    turn(frequencies.w, low.w, high.w);
  }

  const Epilogue& epilogue_;
  const TileRows& rows_;
  const TileNotes& notes_;
  WideScratch& scratch_;
  LaneColumns lane_;
  int my_row_ = thread_index() / kRowLanes;  // in each chunk
  float* spread_to_ = &scratch_.chunk[lane_index() % 4 * 2][warp_index() * 16 + lane_index() / 4];
};

#endif

}  // namespace draftgraph::kernels
