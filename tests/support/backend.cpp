#include "support/backend.hpp"

#include "draftgraph/cpu_driver.hpp"
#include "draftgraph/cuda_driver.hpp"

namespace draftgraph::test {
namespace {

constexpr int kVirtualDevices = 8;

int device_count(Backend backend) {
  if (backend == Backend::CpuModel) return kVirtualDevices;
  return backend == Backend::OneGpu ? 1 : 2;
}

}  // namespace

std::string backend_name(const testing::TestParamInfo<Backend>& info) {
  if (info.param == Backend::CpuModel) return "cpu_model";
  return info.param == Backend::OneGpu ? "one_gpu" : "two_gpu";
}

void BackendTest::SetUp() {
  if (on_gpu() && cuda_device_count() < device_count(GetParam())) {
    GTEST_SKIP() << "needs " << device_count(GetParam()) << " GPU(s), and found "
                 << cuda_device_count();
  }
  driver_ = std::make_shared<RecordingDriver>(on_gpu() ? make_cuda_driver()
                                                       : make_cpu_driver(kVirtualDevices));
}

std::shared_ptr<RankGroup> BackendTest::make_group(int world_size,
                                                   const Deadlines& deadlines) const {
  std::vector<int> devices(world_size);
  for (int rank = 0; rank < world_size; ++rank) devices[rank] = rank % device_count(GetParam());
  return std::make_shared<RankGroup>(driver_, devices, deadlines);
}

}  // namespace draftgraph::test
