// An epilogue as a launch of its own.
#include "core/gpu_code.cuh"
#include "gemm/epilogue.cuh"
#include "gemm/product.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kWarps = 8;

// A RowFinisher's source.
template <typename T>
struct SourceRows {
  using Loading = float4;

  const LoneEpilogue& lone;

  __device__ float4 start(int row, int tile) const {
    const int column = tile * lone.epilogue.tile_columns + lane_index() * 4;
    const int count = lone.epilogue.columns - column;
    if (lone.tokens.data == nullptr) {
      // A warp has only one load in flight, too few for a prompt's sums, which outgrow L2.
      constexpr int kAhead = 16 * kTileColumns;
      const float* sums = lone.source.row<const float>(row) + column;
      if (count > kAhead) prefetch_to_l2(sums + kAhead);
      return load_four(sums, count);
    }
    const int from = *lone.tokens.row(row) - lone.first_token;
    if (from < 0 || from >= lone.token_count) return {};
    const T* values = lone.source.row<const T>(from) + column;
    const auto at = [&](int i) { return i < count ? static_cast<float>(values[i]) : 0; };
    return {at(0), at(1), at(2), at(3)};
  }
  __device__ static float4 total(const float4& sums) { return sums; }
};

template <typename T, typename BuiltFor, int kBlocksPerSm>
__global__ void __launch_bounds__(kWarps* kWarpSize, kBlocksPerSm)
    lone_epilogue_kernel(const __grid_constant__ LoneEpilogue lone) {
  if (!BuiltFor::has_peers(lone.epilogue)) let_next_launch_start();
  wait_for_previous_launch();
  RowFinisher<T, BuiltFor> finisher(lone.epilogue);
  finisher.prepare(kWarps);
  finisher.run(SourceRows<T>{lone});
}

int count_blocks(const Rank& rank, const Epilogue& epilogue, int blocks_per_sm) {
  const int most = ceil_div(epilogue.rows * epilogue.tiles(), kWarps);
  // Blocks that wait for peers must all be resident.
  if (epilogue.mailbox.has_peers()) return std::min(most, rank.sm_budget());
  // More waves end more evenly, but each warp pays to start, so it should have several tiles.
  constexpr int kTilesPerWarp = 8;
  constexpr int kMaxWaves = 4;
  const int wave = rank.sm_budget() * blocks_per_sm;
  return std::min(most, wave * std::clamp(most / (wave * kTilesPerWarp), 1, kMaxWaves));
}

template <typename BuiltFor, int kBlocksPerSm>
GpuCode code_for(const Rank& rank, const LoneEpilogue& lone) {
  const Geometry geometry{dim3(count_blocks(rank, lone.epilogue, kBlocksPerSm)),
                          kWarps * kWarpSize};
  return for_element(lone.epilogue.dtype, [&](auto element) {
    return kernel_code(rank, lone_epilogue_kernel<decltype(element), BuiltFor, kBlocksPerSm>,
                       geometry, lone);
  });
}

}  // namespace

// A warp mostly waits for its one load, so each kind runs as many blocks as its registers allow,
// up to the six that any card's SM holds. With peers an SM gets one block, and the count only caps
// its registers.
GpuCode lone_epilogue_on_gpu(const Rank& rank, const LoneEpilogue& lone) {
  using enum Epilogue::Kind;
  const Epilogue& epilogue = lone.epilogue;
  if (const std::string refusal = epilogue.rope.kv.shape.gpu_refusal(); !refusal.empty())
    return refused_on_gpu(refusal);
  if (epilogue.has_wide_heads()) return wide_rope_on_gpu(rank, lone);
  if (epilogue.mailbox.has_peers()) return code_for<AnyEpilogue, 3>(rank, lone);
  switch (epilogue.kind) {
    case Store:
      return code_for<LocalEpilogue<Store>, 6>(rank, lone);
    case Swiglu:
      return code_for<LocalEpilogue<Swiglu>, 6>(rank, lone);
    case Narrow:
      return code_for<LocalEpilogue<Narrow>, 6>(rank, lone);
    case Residual:
      return code_for<LocalEpilogue<Residual>, 5>(rank, lone);
    case Rope:
      break;
  }
  return code_for<LocalEpilogue<Rope>, 4>(rank, lone);
}

}  // namespace draftgraph::kernels
