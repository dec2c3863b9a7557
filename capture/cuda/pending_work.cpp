#include "cuda/pending_work.hpp"

#include <vector>

#include "cuda/calls.hpp"

namespace draftgraph::on_cuda {
namespace {

cudaEvent_t event_of(const std::shared_ptr<void>& event) {
  return static_cast<cudaEvent_t>(event.get());
}

}  // namespace

void PendingWork::mark(StreamView stream) noexcept {
  unchecked(stream.device, [&] {
    cudaStreamCaptureStatus capture{};
    cudaError_t status = cudaStreamIsCapturing(native(stream), &capture);
    if (status != cudaSuccess || capture != cudaStreamCaptureStatusNone) return status;
    unsigned long long id = 0;
    status = cudaStreamGetId(native(stream), &id);
    if (status != cudaSuccess) return status;
    std::unique_lock lock(mutex_);
    if (!marks_.contains(id)) {
      const RelaxedCaptureMode relaxed;
      // An event that another thread holds may be about to be recorded again.
      std::erase_if(marks_, [](const auto& entry) {
        const std::shared_ptr<void>& event = entry.second.event;
        return event.use_count() == 1 && cudaEventQuery(event_of(event)) != cudaErrorNotReady;
      });
      cudaEvent_t made = nullptr;
      status = cudaEventCreateWithFlags(&made, cudaEventDisableTiming);
      if (status != cudaSuccess) return status;
      marks_[id] = {stream.device, std::shared_ptr<CUevent_st>(made, cudaEventDestroy)};
    }
    const std::shared_ptr<void> event = marks_.at(id).event;
    lock.unlock();  // a full queue blocks the next call, perhaps until a peer's thread has launched
    return cudaEventRecord(event_of(event), native(stream));
  });
}

void PendingWork::wait(int device) noexcept {
  std::vector<std::shared_ptr<void>> events;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [id, mark] : marks_) {
      if (mark.device == device) events.push_back(mark.event);
    }
  }
  const RelaxedCaptureMode relaxed;
  for (const std::shared_ptr<void>& event : events)
    unchecked(device, [&] { return cudaEventSynchronize(event_of(event)); });
}

}  // namespace draftgraph::on_cuda
