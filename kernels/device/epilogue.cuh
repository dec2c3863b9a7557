// A product's epilogue. One warp finishes one row of one tile, whose sums are in shared memory.
#pragma once

#include "device/exchange.cuh"
#include "ops/epilogue.hpp"

namespace draftgraph::kernels {

inline constexpr int kColumnsPerLane = kTileColumns / kWarpSize;

struct TileRow {
  int row = 0;
  int tile = 0;
  float* sums = nullptr;  // kTileColumns of them, 16-byte aligned
};

__device__ inline int channel_of(const Epilogue& epilogue, const TileRow& at) {
  return at.row * epilogue.tiles() + at.tile;
}

// Separate from finish_row(), so that a warp with several rows pays the peers' latency once.
__device__ inline void send_row(const Epilogue& epilogue, const TileRow& at) {
  if (!epilogue.mailbox.has_peers()) return;
  post(epilogue.mailbox, channel_of(epilogue, at),
       reinterpret_cast<float4*>(at.sums)[lane_index()]);
}

template <typename T>
__device__ void finish_residual(const ResidualEpilogue& out, const TileRow& at, int width) {
  const int first = at.tile * kTileColumns + lane_index();
  float* residual = out.residual.row(at.row);
  float before[kColumnsPerLane];
  float gain[kColumnsPerLane];
#pragma unroll
  for (int i = 0; i < kColumnsPerLane; ++i) {  // all loads first, so that they overlap
    const bool real = lane_index() + i * kWarpSize < width;
    before[i] = real && out.accumulate ? residual[first + i * kWarpSize] : 0;
    gain[i] = real ? out.gain[first + i * kWarpSize] : 0;
  }
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kColumnsPerLane; ++i) {
    if (lane_index() + i * kWarpSize >= width) continue;
    const int column = first + i * kWarpSize;
    const float value = before[i] + at.sums[lane_index() + i * kWarpSize];
    squares += value * value;
    residual[column] = value;
    out.scaled.row<T>(at.row)[column] = T(value * gain[i]);
    if (out.tap.data != nullptr) out.tap.row<T>(at.row)[column] = T(value);
  }
  squares = lane_sum(squares);
  if (lane_index() == 0) out.squares.row(at.row)[at.tile] = squares;
}

template <typename T>
__device__ void finish_head(const RopeEpilogue& rope, int row, int head, const float* sums) {
  const int size = rope.kv.shape.head_size;
  const RopeEpilogue::Destination to = rope.locate(row, head);
  if (to.offset < 0) return;
  T* out = static_cast<T*>(to.base) + to.offset;
  if (!to.rotated) {
    for (int i = lane_index(); i < size; i += kWarpSize) out[i] = T(sums[i]);
    return;
  }
  float squares = 0;
  for (int i = lane_index(); i < size; i += kWarpSize) squares += sums[i] * sums[i];
  const float scale = rsqrtf(lane_sum(squares) / static_cast<float>(size) + rope.epsilon);
  constexpr int kPairsPerLane = kColumnsPerLane / 2;
  float2 rotated[kPairsPerLane];
#pragma unroll
  for (int i = 0; i < kPairsPerLane; ++i) {
    const int low = min(lane_index() + i * kWarpSize, size / 2 - 1);
    const float a = sums[low] * (to.gain == nullptr ? 1 : scale * to.gain[low]);
    const float b =
        sums[low + size / 2] * (to.gain == nullptr ? 1 : scale * to.gain[low + size / 2]);
    float sine = 0;
    float cosine = 0;
    sincosf(static_cast<float>(to.position) * rope.frequencies[low], &sine, &cosine);
    rotated[i] = {a * cosine - b * sine, b * cosine + a * sine};
  }
#pragma unroll
  for (int i = 0; i < kPairsPerLane; ++i) {
    const int low = lane_index() + i * kWarpSize;
    if (low >= size / 2) continue;
    out[low] = T(rotated[i].x);
    out[low + size / 2] = T(rotated[i].y);
  }
}

template <typename T>
__device__ void finish_row(const Epilogue& epilogue, const TileRow& at) {
  if (epilogue.mailbox.has_peers()) {
    reinterpret_cast<float4*>(at.sums)[lane_index()] =
        collect_all<float4>(epilogue.mailbox, channel_of(epilogue, at),
                            [](float4& sum, const float4& share) { add_scaled(sum, share); });
    __syncwarp();
  }
  const int first = at.tile * epilogue.tile_columns;
  const int width = min(epilogue.tile_columns, epilogue.columns - first);
  switch (epilogue.kind) {
    case Epilogue::Kind::Store:
      for (int i = lane_index(); i < width; i += kWarpSize) {
        epilogue.store.row(at.row)[first + i] = at.sums[i];
      }
      break;
    case Epilogue::Kind::Swiglu:
      for (int i = 2 * lane_index(); i < width; i += 2 * kWarpSize) {
        epilogue.swiglu.row<T>(at.row)[(first + i) / 2] = T(swiglu(at.sums[i], at.sums[i + 1]));
      }
      break;
    case Epilogue::Kind::Residual:
      finish_residual<T>(epilogue.residual, at, width);
      break;
    case Epilogue::Kind::Rope:
      for (int i = 0, size = epilogue.rope.kv.shape.head_size; i < width; i += size) {
        finish_head<T>(epilogue.rope, at.row, (first + i) / size, at.sums + i);
      }
      break;
  }
}

}  // namespace draftgraph::kernels
