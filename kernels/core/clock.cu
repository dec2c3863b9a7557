#include "core/clock.hpp"
#include "core/gpu_code.cuh"

namespace draftgraph::kernels {
namespace {

__global__ void mark_time_kernel(std::uint64_t* to) {
  let_next_launch_start();
  wait_for_previous_launch();
  *to = cuda::ptx::get_sreg_globaltimer();
}

}  // namespace

GpuCode mark_time_on_gpu(const Rank& rank, std::uint64_t* to) {
  return kernel_code(rank, mark_time_kernel, {dim3(1), 1}, to);
}

}  // namespace draftgraph::kernels
