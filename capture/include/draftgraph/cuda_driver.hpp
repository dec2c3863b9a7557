#pragma once

#include <memory>

#include "draftgraph/driver.hpp"

namespace draftgraph {

// Zero when there is no GPU, no usable NVIDIA driver, or the library was built without CUDA.
int cuda_device_count() noexcept;

// Throws, with the reason, where cuda_device_count() is zero.
std::shared_ptr<Driver> make_cuda_driver();

}  // namespace draftgraph
