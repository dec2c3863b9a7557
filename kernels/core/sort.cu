#include <cub/device/device_radix_sort.cuh>

#include "core/sort.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {

GpuCode sort_on_gpu(const CandidateSort& sort) {
  const auto run = [sort](StreamView stream) {
    std::size_t bytes = sort.storage_bytes;
    const cudaError_t status = cub::DeviceRadixSort::SortKeysDescending(
        sort.storage, bytes, sort.from, sort.to, sort.count, 0, 8 * sizeof(Candidate),
        static_cast<cudaStream_t>(stream.handle));
    if (status == cudaSuccess) return;
    fail(ErrorCode::Device, "sorting ", sort.count, " keys failed: ", cudaGetErrorString(status));
  };
  // Only running it loads its kernels, and that changes nothing but scratch.
  return {.enqueue = run, .prime = run};
}

}  // namespace draftgraph::kernels
