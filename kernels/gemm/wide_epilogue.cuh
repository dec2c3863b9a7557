// The epilogue of a wide product's tile. wgmma leaves each warp 16 columns of every row, and an
// epilogue wants whole rows, so the sums pass through shared memory, a chunk of 64 rows at a time.
//
// Nothing else runs on the SM meanwhile, so unlike gemm/epilogue.cuh this is laid out for few
// instructions and short waits. Eight lanes take two rows of each chunk.
#pragma once

#include "core/candidate.hpp"
#include "gemm/lane_columns.cuh"
#include "gemm/wide_notes.cuh"
#include "pipeline/wide_block.cuh"

namespace draftgraph::kernels {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

inline constexpr int kLaneRows = 2;
inline constexpr int kRowsApart = kWideMathThreads / kRowLanes;
inline constexpr int kChunkRows = kLaneRows * kRowsApart;
inline constexpr int kChunkStride = kTileColumns + 4;  // padded for the banks

// It is at the end of shared memory.
struct WideScratch {
  float chunk[kChunkRows][kChunkStride];
  TileNotes notes[2];  // one tile's are taken while another's are read

  static constexpr int kStart = kWideSharedBytes - sizeof(chunk) - sizeof(notes);

  __device__ static WideScratch& of(const WideWarp& warp) {
    return *reinterpret_cast<WideScratch*>(warp.memory + kStart);
  }
};

using WideSums = float4[kMostTileRows / 8];
using LaneValues = Quarters[kLaneRows];

__device__ inline float sum_of_squares(const float4& four) {
  return four.x * four.x + four.y * four.y + (four.z * four.z + four.w * four.w);
}

// All math threads make each call. Below, `row` is the first of a lane's rows, within `rows_`.
template <typename T>
class WideEpilogue {
 public:
  // Comes before the multiplying, since nothing else here waits for memory.
  __device__ WideEpilogue(const Epilogue& epilogue, WideScratch& scratch, int turn,
                          const TileRows& rows)
      : epilogue_(epilogue), scratch_(scratch), notes_(scratch.notes[turn]), rows_(rows) {
    const LaneColumns lane(rows.tile, epilogue.columns);
#pragma unroll
    for (int which = 0; which < kLaneRows; ++which)
      load_residuals(lane, thread_index() / kRowLanes, which);
  }

  __device__ const TileRows& rows() const { return rows_; }

  __device__ __forceinline__ void run(const WideSums& sums) {
    // Outside the loops, which then have its registers. The wait for the notes has shown that the
    // tile before was read.
    spread<0, 1>(sums, 0);
    const LaneColumns lane(rows_.tile, epilogue_.columns);
    const auto kind = static_cast<Epilogue::Kind>(warp_uniform(static_cast<int>(epilogue_.kind)));
    if (kind == Epilogue::Kind::Residual) {
      for_each_chunk(sums, [&](int row) {
#pragma unroll
        for (int which = 0; which < kLaneRows; ++which) finish_residual(lane, row, which);
      });
      return;
    }
    for_each_chunk(sums, [&](int row) {
      LaneValues values;
#pragma unroll
      for (int which = 0; which < kLaneRows; ++which) read_values(lane, row, which, values[which]);
      if (kind == Epilogue::Kind::Swiglu) {
        finish_swiglu(lane, row, values);
      } else if (kind == Epilogue::Kind::Winners) {
        finish_winners(lane, row, values);
      } else if (kind != Epilogue::Kind::Rope) {
        finish_elements(lane, kind, row, values);
      } else if (epilogue_.rope.kv.shape.head_size == kTileColumns) {
        finish_heads<kQuarters>(lane, row, values);
      } else {
        finish_heads<kQuarters / 2>(lane, row, values);
      }
    });
  }

 private:
  __device__ bool exists(int row, int which) const {
    return row + which * kRowsApart < rows_.count;
  }
  __device__ int whole_row(int row, int which) const {
    return rows_.first + row + which * kRowsApart;
  }
  // Rows that do not exist have notes too, which hold anything.
  __device__ const TileNotes::Row& note(int row, int which) const {
    return notes_.rows[row + which * kRowsApart];
  }

  template <typename Finish>
  __device__ __forceinline__ void for_each_chunk(const WideSums& sums, const Finish& finish) const {
    const int chunks = warp_uniform(ceil_div(rows_.count, kChunkRows));
#pragma unroll 1
    for (int chunk = 0;;) {
      meet<kWideMathThreads>(kWideMath);
      finish(chunk * kChunkRows + thread_index() / kRowLanes);
      if (++chunk >= chunks) return;
      meet<kWideMathThreads>(kWideMath);
      spread<1, kMostTileRows / kChunkRows>(sums, chunk);
    }
  }

  __device__ __forceinline__ void read_values(const LaneColumns& lane, int row, int which,
                                              Quarters& values) const {
    const float* sums = scratch_.chunk[thread_index() / kRowLanes + which * kRowsApart];
#pragma unroll
    for (int i = 0; i < kQuarters; ++i) {
      values[i] = lane.of(notes_.biases, i);
      add_scaled(values[i], lane.of(sums, i), note(row, which).scale);
    }
  }

  // Registers have no index, so each chunk from kFirst to before kEnd has its own code.
  template <int kFirst, int kEnd>
  __device__ __forceinline__ void spread(const WideSums& sums, int chunk) const {
    if constexpr (kFirst + 1 < kEnd) {
      if (chunk > kFirst) return spread<kFirst + 1, kEnd>(sums, chunk);
    }
    float* first = &scratch_.chunk[lane_index() % 4 * 2][warp_index() * 16 + lane_index() / 4];
#pragma unroll
    for (int i = 0; i < kChunkRows / 8; ++i) {
      const float4& four = sums[kFirst * kChunkRows / 8 + i];
      float* to = first + std::ptrdiff_t{i} * 8 * kChunkStride;
      store_shared(to, four.x);
      store_shared(to + kChunkStride, four.y);
      store_shared(to + 8, four.z);
      store_shared(to + kChunkStride + 8, four.w);
    }
  }

  __device__ __forceinline__ void load_residuals(const LaneColumns& lane, int row, int which) {
    const ResidualEpilogue& out = epilogue_.residual;
    lane.load(out.residual.row(whole_row(row, which)), out.accumulate && exists(row, which),
              residuals_[which]);
  }

  __device__ __forceinline__ void finish_elements(const LaneColumns& lane, Epilogue::Kind kind,
                                                  int row, LaneValues& values) const {
#pragma unroll
    for (int which = 0; which < kLaneRows; ++which) {
      const int at = whole_row(row, which);
      if (kind == Epilogue::Kind::Store) {
        lane.store(epilogue_.out.row<float>(at), exists(row, which), values[which]);
        continue;
      }
      if (epilogue_.applies_gelu) {
#pragma unroll
        for (float4& four : values[which])
          four = {gelu(four.x), gelu(four.y), gelu(four.z), gelu(four.w)};
      }
      lane.store(epilogue_.out.row<T>(at), exists(row, which), values[which]);
    }
  }

  __device__ __forceinline__ void finish_swiglu(const LaneColumns& lane, int row,
                                                const LaneValues& values) const {
#pragma unroll
    for (int which = 0; which < kLaneRows; ++which) {
      auto* out = reinterpret_cast<std::uint32_t*>(epilogue_.out.row<T>(whole_row(row, which)) +
                                                   lane.first() / 2);
#pragma unroll
      for (int i = 0; i < kQuarters; ++i) {
        const float4& four = values[which][i];
        store_if(exists(row, which) && lane.has(i), out + std::ptrdiff_t{i} * kRowLanes,
                 pack<T>(swiglu(four.x, four.y), swiglu(four.z, four.w)));
      }
    }
  }

  __device__ __forceinline__ void finish_winners(const LaneColumns& lane, int row,
                                                 const LaneValues& values) const {
#pragma unroll
    for (int which = 0; which < kLaneRows; ++which) {
      Candidate best = 0;
#pragma unroll
      for (int i = 0; i < kQuarters; ++i) {
        const float4& four = values[which][i];
        const int column = lane.first() + i * kQuarterColumns;
        const Candidate own =
            better(better(candidate(four.x, column), candidate(four.y, column + 1)),
                   better(candidate(four.z, column + 2), candidate(four.w, column + 3)));
        best = better(best, lane.has(i) ? own : 0);
      }
#pragma unroll
      for (int distance = 1; distance < kRowLanes; distance *= 2)
        best = better(best, __shfl_xor_sync(kAllLanes, best, distance));
      if (exists(row, which) && lane.offset() == 0 && lane.has(0))
        epilogue_.out.row<Candidate>(whole_row(row, which))[rows_.tile] = best;
    }
  }

  // Columns past the last are zero.
  __device__ __forceinline__ void finish_residual(const LaneColumns& lane, int row, int which) {
    const ResidualEpilogue& out = epilogue_.residual;
    const int at = whole_row(row, which);
    const bool is_real = exists(row, which);
    Quarters values;
    read_values(lane, row, which, values);
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kQuarters; ++i) {
      add_scaled(values[i], residuals_[which][i]);
      squares += sum_of_squares(values[i]);
    }
    load_residuals(lane, row + kChunkRows, which);
    squares = lane_sum(squares, kRowLanes);
    lane.store(out.residual.row(at), is_real, values);
    if (out.tap.data != nullptr) lane.store(out.tap.row<T>(at), is_real, values);
#pragma unroll
    for (int i = 0; i < kQuarters; ++i) values[i] = times(values[i], lane.of(notes_.gains, i));
    lane.store(out.scaled.row<T>(at), is_real, values);
    store_if(is_real && lane.offset() == 0 && lane.has(0), out.squares.row(at) + rows_.tile,
             __float_as_uint(squares));
  }

  // A head has kEach quarters.
  template <int kEach>
  __device__ __forceinline__ void finish_heads(const LaneColumns& lane, int row,
                                               LaneValues& values) const {
#pragma unroll
    for (int first = 0; first < kQuarters; first += kEach) {
      const TileNotes::Half head = notes_.halves[first / 2];
      if (head.is_normed) {
#pragma unroll
        for (Quarters& own : values) normalise<kEach>(lane, own, first);
      }
      if (head.is_rotated) {
#pragma unroll
        for (int which = 0; which < kLaneRows; ++which) {
#pragma unroll
          for (int i = 0; i < kEach / 2; ++i) {
            rotate(note(row, which).position, lane.of(notes_.frequencies, i),
                   values[which][first + i], values[which][first + i + kEach / 2]);
          }
        }
      }
#pragma unroll
      for (int which = 0; which < kLaneRows; ++which) {
        const std::ptrdiff_t keys = note(row, which).keys;
        const bool has_place = head.is_query ? keys != TileNotes::kPadding : keys >= 0;
        const bool is_wanted = exists(row, which) && has_place && head.first != nullptr;
        T* out = reinterpret_cast<T*>(head.first) + lane.offset() +
                 (head.is_query ? epilogue_.rope.queries.index(whole_row(row, which)) : keys);
#pragma unroll
        for (int i = 0; i < kEach; ++i)
          store_if(is_wanted, out + std::ptrdiff_t{i} * kQuarterColumns, values[which][first + i]);
      }
    }
  }

  template <int kEach>
  __device__ __forceinline__ void normalise(const LaneColumns& lane, Quarters& values,
                                            int first) const {
    float squares = 0;
#pragma unroll
    for (int i = first; i < first + kEach; ++i) squares += sum_of_squares(values[i]);
    const float scale =
        rsqrtf(lane_sum(squares, kRowLanes) / (kEach * kQuarterColumns) + epilogue_.rope.epsilon);
#pragma unroll
    for (int i = first; i < first + kEach; ++i)
      values[i] = times(times(values[i], {scale, scale, scale, scale}), lane.of(notes_.gains, i));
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
  WideScratch& scratch_;
  const TileNotes& notes_;
  TileRows rows_;
  LaneValues residuals_ = {};  // a chunk ahead
};

#endif

}  // namespace draftgraph::kernels
