#include "core/copy.hpp"
#include "core/gpu_code.cuh"

namespace draftgraph::kernels {
namespace {

// Enough loads in flight to fill the link, with most SMs left for other work.
constexpr int kBlocks = 32;
constexpr int kWarps = 8;
constexpr int kWordsEach = 8;
constexpr std::size_t kTileWords = std::size_t{kWarpSize} * kWordsEach;

// A warp takes a tile of 4 KiB at a time, and loads all of it before it stores any.
__global__ void __launch_bounds__(kWarps* kWarpSize)
    copy_blocks_kernel(const __grid_constant__ BlockCopy copy) {
  wait_for_previous_launch();
  let_next_launch_start();
  const std::size_t words = copy.block_bytes / sizeof(uint4);
  const std::size_t tiles_each = (words + kTileWords - 1) / kTileWords;
  const int warps = block_count() * kWarps;
  for (std::size_t tile = block_index() * kWarps + warp_index(); tile < tiles_each * copy.count;
       tile += warps) {
    const BlockMove move = copy.moves[tile / tiles_each];
    uint4* from = reinterpret_cast<uint4*>(copy.from) + move.from * words;
    uint4* to = reinterpret_cast<uint4*>(copy.to) + move.to * words;
    const std::size_t first = tile % tiles_each * kTileWords + lane_index();
    uint4 values[kWordsEach];
#pragma unroll
    for (std::size_t i = 0; i < kWordsEach; ++i) {
      if (first + i * kWarpSize < words) values[i] = __ldcs(from + first + i * kWarpSize);
    }
#pragma unroll
    for (std::size_t i = 0; i < kWordsEach; ++i) {
      const std::size_t word = first + i * kWarpSize;
      if (word >= words) continue;
      if (copy.swaps) from[word] = to[word];
      to[word] = values[i];
    }
  }
}

}  // namespace

GpuCode engine_copy_on_gpu(void* to, const void* from, std::size_t bytes) {
  return {[=](StreamView stream) {
    cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream.handle));
  }};
}

GpuCode block_copy_on_gpu(const Rank& rank, const BlockCopy& copy) {
  return kernel_code(rank, copy_blocks_kernel,
                     {dim3(std::min(kBlocks, rank.sm_budget())), kWarps * kWarpSize}, copy);
}

}  // namespace draftgraph::kernels
