#include "cuda/nccl_endings.hpp"

#include <cuda_runtime_api.h>

#include <map>
#include <thread>

namespace draftgraph::on_cuda {

std::shared_ptr<NcclEndings> NcclEndings::of(const std::string& id,
                                             std::chrono::milliseconds deadline) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<NcclEndings>> known;
  const std::scoped_lock lock(mutex);
  std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<NcclEndings> endings = known[id].lock();
  if (!endings) known[id] = endings = std::make_shared<NcclEndings>(deadline);
  return endings;
}

NcclEndings::~NcclEndings() {
  const auto limit = std::chrono::steady_clock::now() + deadline_;
  for (const std::future<void>& one : ended_) one.wait_until(limit);
}

void NcclEndings::start(int device, std::function<void()> end) {
  std::packaged_task<void()> task([device, end = std::move(end)] {
    cudaSetDevice(device);
    end();
  });
  const std::scoped_lock lock(mutex_);
  ended_.push_back(task.get_future());
  std::thread(std::move(task)).detach();
}

}  // namespace draftgraph::on_cuda
