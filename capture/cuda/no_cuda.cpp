#include "draftgraph/cuda_driver.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

int cuda_device_count() noexcept { return 0; }

CudaVersions cuda_versions() { return {}; }

std::shared_ptr<Driver> make_cuda_driver() {
  fail(ErrorCode::Device, "no GPU can be used: draftgraph was built without the CUDA Toolkit");
}

}  // namespace draftgraph
