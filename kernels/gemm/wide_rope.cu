// The RoPE epilogue for heads that are wider than a tile. A warp takes one head of one row, and a
// lane four channels from each of its halves.
#include "core/gpu_code.cuh"
#include "gemm/product.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kWarps = 4;
static_assert(kMaxGpuHeadSize <= 2 * 4 * kWarpSize);

// The grid is (row, group of heads).
template <typename T>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    wide_rope_kernel(const __grid_constant__ LoneEpilogue lone) {
  let_next_launch_start();
  wait_for_previous_launch();
  const Epilogue& epilogue = lone.epilogue;
  const RopeEpilogue& rope = epilogue.rope;
  const int row = block_index();
  const int head = static_cast<int>(blockIdx.y) * kWarps + warp_index();
  if (head >= epilogue.tiles()) return;
  const RopeEpilogue::Place place = rope.place(row);
  const RopeEpilogue::Destination to = rope.locate(place, head);
  if (to.offset < 0) return;

  const int size = rope.kv.shape.head_size;
  const float row_scale = epilogue.scale.of_row(row);
  const auto channel = [&](int i) { return i / 4 * size / 2 + lane_index() * 4 + i % 4; };
  const bool is_active = lane_index() * 4 < size / 2;
  float values[8] = {};
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (!is_active) continue;
    const int column = head * size + channel(i);
    values[i] = lone.source.row<const float>(row)[column] * row_scale +
                (epilogue.bias != nullptr ? epilogue.bias[column] : 0);
    squares += values[i] * values[i];
  }
  const float scale = rsqrtf(lane_sum(squares) / static_cast<float>(size) + rope.epsilon);
  if (!is_active) return;
  T* out = static_cast<T*>(to.base) + to.offset;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto normed = [&](int at) {
      return to.gain != nullptr ? values[at] * scale * to.gain[channel(at)] : values[at];
    };
    float sine = 0;
    float cosine = 1;
    if (to.rotated) {
      sine_and_cosine(static_cast<float>(place.position) * rope.frequencies[channel(i)], sine,
                      cosine);
    }
    const float magnitude = to.rotated ? rope.magnitude : 1;
    out[channel(i)] = T(magnitude * (normed(i) * cosine - normed(i + 4) * sine));
    out[channel(i + 4)] = T(magnitude * (normed(i + 4) * cosine + normed(i) * sine));
  }
}

}  // namespace

GpuCode wide_rope_on_gpu(const Rank& rank, const LoneEpilogue& lone) {
  const dim3 blocks(lone.epilogue.rows, ceil_div(lone.epilogue.tiles(), kWarps));
  return for_element(lone.epilogue.dtype, [&](auto element) {
    return kernel_code(rank, wide_rope_kernel<decltype(element)>, {blocks, kWarps * kWarpSize},
                       lone);
  });
}

}  // namespace draftgraph::kernels
