#include <cuda/atomic>

#include "cuda/progress_mark.hpp"

namespace draftgraph::on_cuda {
namespace {

__global__ void progress_mark(ProgressMark mark) {
  const std::uint32_t count = ++*mark.count;
  cuda::atomic_ref<std::uint32_t>(*mark.pinned_count).store(count, cuda::memory_order_relaxed);
  if (count % 2 == 1) return;  // a status can only have been set while the collective ran
  const std::uint32_t status =
      cuda::atomic_ref<const std::uint32_t>(*mark.pinned_status).load(cuda::memory_order_relaxed);
  if (status != 0) *mark.device_status = status;
}

}  // namespace

cudaError_t launch_progress_mark(cudaStream_t stream, const ProgressMark& mark) {
  progress_mark<<<1, 1, 0, stream>>>(mark);
  return cudaGetLastError();
}

}  // namespace draftgraph::on_cuda
