#include "bench/cache_flush.hpp"

namespace draftgraph::bench {
namespace {

__global__ void read_all(uint4* zeros, std::size_t count) {
  const std::size_t threads = std::size_t{gridDim.x} * blockDim.x;
  unsigned bits = 0;
  for (std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count;
       i += threads) {
    const uint4 word = __ldcg(zeros + i);
    bits |= word.x | word.y | word.z | word.w;
  }
  if (bits != 0) zeros->x = bits;  // never happens, but keeps the loads
}

}  // namespace

GpuCode read_all_on_gpu(const Rank& rank, void* zeros, std::size_t bytes) {
  constexpr int kThreads = 1024;
  return {[=, blocks = 2 * rank.sm_budget()](StreamView stream) {
    read_all<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream.handle)>>>(
        static_cast<uint4*>(zeros), bytes / sizeof(uint4));
  }};
}

}  // namespace draftgraph::bench
