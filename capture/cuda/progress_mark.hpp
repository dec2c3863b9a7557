#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace draftgraph::on_cuda {

// Adds one to the count that a Watchdog reads, and brings its verdict to the device.
struct ProgressMark {
  std::uint32_t* count = nullptr;  // on the device
  std::uint32_t* pinned_count = nullptr;
  const std::uint32_t* pinned_status = nullptr;
  std::uint32_t* device_status = nullptr;
};

cudaError_t launch_progress_mark(cudaStream_t stream, const ProgressMark& mark);

}  // namespace draftgraph::on_cuda
