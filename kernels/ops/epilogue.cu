// An epilogue as a launch of its own.
#include "device/epilogue.cuh"
#include "device/gpu_code.cuh"
#include "ops/product.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kWarps = 8;
constexpr int kBlocksPerSm = 3;
constexpr int kWaves = 4;

// A RowFinisher's source.
template <typename T>
struct SourceRows {
  using Loading = float4;

  const LoneEpilogue& lone;

  __device__ float4 start(int row, int tile) const {
    const int column = tile * lone.epilogue.tile_columns + lane_index() * 4;
    const int count = lone.epilogue.columns - column;
    if (lone.tokens == nullptr) {
      // A warp has only one load in flight, too few for a prompt's sums, which outgrow L2.
      constexpr int kAhead = 16 * kTileColumns;
      const float* sums = lone.source.row<const float>(row) + column;
      if (count > kAhead) prefetch_to_l2(sums + kAhead);
      return load_four(sums, count);
    }
    const int from = lone.tokens[row] - lone.first_token;
    if (from < 0 || from >= lone.token_count) return {};
    const T* values = lone.source.row<const T>(from) + column;
    const auto at = [&](int i) { return i < count ? static_cast<float>(values[i]) : 0; };
    return {at(0), at(1), at(2), at(3)};
  }
  __device__ static float4 total(const float4& sums) { return sums; }
};

template <typename T>
__global__ void __launch_bounds__(kWarps* kWarpSize, kBlocksPerSm)
    lone_epilogue_kernel(const __grid_constant__ LoneEpilogue lone) {
  if (!lone.epilogue.mailbox.has_peers()) let_next_launch_start();
  wait_for_previous_launch();
  RowFinisher<T> finisher(lone.epilogue);
  finisher.prepare(kWarps);
  finisher.run(SourceRows<T>{lone});
}

}  // namespace

GpuCode lone_epilogue_on_gpu(const Rank& rank, const LoneEpilogue& lone) {
  const Epilogue& epilogue = lone.epilogue;
  const KvShape& shape = epilogue.rope.kv.shape;
  if (!shape.suits_gpu()) return refuse_head_size(shape.head_size);
  // Blocks that wait for peers must all be resident. Others come in enough waves to end evenly.
  const int limit = rank.sm_budget() * (epilogue.mailbox.has_peers() ? 1 : kWaves * kBlocksPerSm);
  const int blocks = std::min(limit, ceil_div(epilogue.rows * epilogue.tiles(), kWarps));
  return for_element(epilogue.dtype, [&](auto element) {
    return kernel_code(rank, lone_epilogue_kernel<decltype(element)>,
                       {dim3(blocks), kWarps * kWarpSize}, lone);
  });
}

}  // namespace draftgraph::kernels
