#pragma once

#include <memory>
#include <string>

#include "draftgraph/driver.hpp"
#include "draftgraph/export.hpp"

namespace draftgraph {

// Zero when there is no GPU, no usable NVIDIA driver, or the library was built without CUDA.
DRAFTGRAPH_API int cuda_device_count() noexcept;

// In words, for reports.
struct CudaVersions {
  std::string driver = "none";  // the newest CUDA that it supports
  std::string runtime = "none";
  std::string nccl = "none";  // with its file, or with why it cannot be used
};
DRAFTGRAPH_API CudaVersions cuda_versions();

// Throws, with the reason, where cuda_device_count() is zero.
DRAFTGRAPH_API std::shared_ptr<Driver> make_cuda_driver();

}  // namespace draftgraph
