#include "bench/pause.hpp"
#include "core/gpu_code.cuh"

namespace draftgraph::bench {
namespace {

__global__ void pause_kernel(std::uint64_t nanoseconds) {
  kernels::wait_for_previous_launch();
  const std::uint64_t start = cuda::ptx::get_sreg_globaltimer();
  while (cuda::ptx::get_sreg_globaltimer() - start < nanoseconds) {
  }
}

}  // namespace

GpuCode pause_on_gpu(const Rank& rank, std::uint64_t nanoseconds) {
  return kernels::kernel_code(rank, pause_kernel, {dim3(1), 1}, nanoseconds);
}

}  // namespace draftgraph::bench
