#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "process_wide.hpp"

namespace draftgraph::on_cuda {

// The threads that destroy or abort this process's ranks of one communicator. Those calls may wait
// for graphs and for the other ranks' calls, so they run side by side, and only the last rank to go
// waits for them. NCCL has been known to hang there; past the deadline a thread is left behind.
class NcclEndings {
 public:
  // The same for every rank that has this unique id.
  DRAFTGRAPH_PROCESS_WIDE static std::shared_ptr<NcclEndings> of(
      const std::string& id, std::chrono::milliseconds deadline);

  explicit NcclEndings(std::chrono::milliseconds deadline) : deadline_(deadline) {}
  ~NcclEndings();
  NcclEndings(const NcclEndings&) = delete;
  NcclEndings& operator=(const NcclEndings&) = delete;

  void start(int device, std::function<void()> end);

 private:
  std::chrono::milliseconds deadline_;
  std::mutex mutex_;
  std::vector<std::future<void>> ended_;
};

}  // namespace draftgraph::on_cuda
