#include "model/model.hpp"

#include <algorithm>
#include <cstring>

namespace draftgraph::mock {
namespace {

template <typename Value>
Value* find(std::map<Handle, Value>& objects, Handle handle) {
  const auto found = objects.find(handle);
  return found == objects.end() ? nullptr : &found->second;
}

Status erased(std::size_t count) { return count == 1 ? Status::Success : Status::InvalidHandle; }

}  // namespace

Status Model::check_device(int device) const noexcept {
  return device >= 0 && device < device_count_ ? Status::Success : Status::InvalidDevice;
}

Status Model::allocate(int device, std::size_t bytes, void** address) {
  if (const Status status = check_device(device); status != Status::Success) return status;
  constexpr std::size_t kAlignment = 256;
  if (posix_memalign(address, kAlignment, bytes) != 0) return Status::OutOfMemory;
  // All ones is NaN in every float format, so a read of unwritten memory shows in the results.
  std::memset(*address, 0xff, bytes);
  const std::scoped_lock lock(mutex_);
  allocations_.emplace(*address, *address);
  return Status::Success;
}

Status Model::free(int device, void* address) {
  std::unique_lock lock(mutex_);
  scheduler_.run_until(lock, [&] { return scheduler_.is_idle(device); });
  return erased(allocations_.erase(address));
}

Status Model::create_stream(int device, Handle* stream) {
  if (const Status status = check_device(device); status != Status::Success) return status;
  const std::scoped_lock lock(mutex_);
  *stream = new_handle();
  streams_[*stream].queue = std::make_shared<Queue>(Queue{.device = device});
  return Status::Success;
}

Status Model::destroy_stream(Handle stream) {
  const std::scoped_lock lock(mutex_);
  return erased(streams_.erase(stream));
}

void Model::submit(const Stream& stream, std::vector<Command> commands) {
  scheduler_.submit(stream.queue, std::make_shared<std::vector<Command>>(std::move(commands)));
}

Status Model::enqueue(Handle stream, std::vector<Command> commands) {
  const std::scoped_lock lock(mutex_);
  Stream* target = find(streams_, stream);
  if (target == nullptr) return Status::InvalidHandle;
  Capture* capture = target->position.capture.get();
  if (capture == nullptr) {
    submit(*target, std::move(commands));
    return Status::Success;
  }
  if (capture->invalidated) return Status::CaptureInvalidated;
  std::ranges::move(commands, std::back_inserter(capture->commands));
  target->position.after[stream] = ++capture->launches;
  return Status::Success;
}

Status Model::synchronize(Handle stream, std::string* fault) {
  std::unique_lock lock(mutex_);
  const Stream* target = find(streams_, stream);
  if (target == nullptr) return Status::InvalidHandle;
  if (target->position.capture) {
    target->position.capture->invalidated = true;
    return Status::CaptureUnsupported;
  }
  const std::shared_ptr<Queue> queue = target->queue;
  scheduler_.run_until(lock, [&] { return queue->programs.empty(); });
  *fault = queue->fault.value_or("");
  return queue->fault ? Status::LaunchFailure : Status::Success;
}

Status Model::create_event(int device, Handle* event) {
  if (const Status status = check_device(device); status != Status::Success) return status;
  const std::scoped_lock lock(mutex_);
  *event = new_handle();
  events_[*event] = {};
  return Status::Success;
}

Status Model::destroy_event(Handle event) {
  const std::scoped_lock lock(mutex_);
  return erased(events_.erase(event));
}

Status Model::record_event(Handle stream, Handle event) {
  const std::scoped_lock lock(mutex_);
  const Stream* source = find(streams_, stream);
  Event* marker = find(events_, event);
  if (source == nullptr || marker == nullptr) return Status::InvalidHandle;
  *marker = {.position = source->position};
  if (!source->position.capture) {
    marker->time = std::make_shared<Timestamp>();
    submit(*source, {Stamp{marker->time}});
  }
  return Status::Success;
}

Status Model::wait_event(Handle stream, Handle event) {
  const std::scoped_lock lock(mutex_);
  Stream* waiter = find(streams_, stream);
  const Event* marker = find(events_, event);
  if (waiter == nullptr || marker == nullptr) return Status::InvalidHandle;
  const std::shared_ptr<Capture>& theirs = marker->position.capture;
  std::shared_ptr<Capture>& mine = waiter->position.capture;
  if (!theirs && !marker->time) return Status::Success;  // never recorded
  if (mine && mine != theirs) {
    mine->invalidated = true;
    return Status::CaptureIsolation;
  }
  if (!theirs) {
    submit(*waiter, {AwaitStamp{marker->time}});
    return Status::Success;
  }
  if (theirs->ended) return Status::IllegalState;
  mine = theirs;
  for (const auto& [source, launch] : marker->position.after) {
    int& seen = waiter->position.after[source];
    seen = std::max(seen, launch);
  }
  return Status::Success;
}

Status Model::elapsed(Handle start, Handle end, Clock::duration* time) {
  const std::scoped_lock lock(mutex_);
  const Event* first = find(events_, start);
  const Event* last = find(events_, end);
  if (first == nullptr || last == nullptr || !first->time || !last->time) {
    return Status::InvalidHandle;
  }
  const Timestamp from = *first->time;
  const Timestamp to = *last->time;
  if (!from || !to) return Status::NotReady;
  *time = *to - *from;
  return Status::Success;
}

Status Model::begin_capture(Handle stream) {
  const std::scoped_lock lock(mutex_);
  Stream* origin = find(streams_, stream);
  if (origin == nullptr) return Status::InvalidHandle;
  if (origin->position.capture) return Status::IllegalState;
  origin->position.capture = std::make_shared<Capture>(Capture{.origin = stream});
  return Status::Success;
}

Status Model::end_capture(Handle stream, Handle* graph) {
  const std::scoped_lock lock(mutex_);
  Stream* origin = find(streams_, stream);
  if (origin == nullptr) return Status::InvalidHandle;
  CapturePoint end = origin->position;
  if (!end.capture || end.capture->origin != stream) return Status::IllegalState;
  end.capture->ended = true;
  bool joined = true;
  for (auto& [handle, member] : streams_) {
    if (member.position.capture != end.capture) continue;
    joined &= member.position.after[handle] <= end.after[handle];
    member.position = {};
  }
  if (end.capture->invalidated) return Status::CaptureInvalidated;
  if (!joined) return Status::CaptureUnjoined;
  *graph = new_handle();
  graphs_[*graph] = std::make_shared<std::vector<Command>>(std::move(end.capture->commands));
  return Status::Success;
}

Status Model::is_capturing(Handle stream, bool* capturing) {
  const std::scoped_lock lock(mutex_);
  const Stream* target = find(streams_, stream);
  if (target == nullptr) return Status::InvalidHandle;
  *capturing = target->position.capture != nullptr;
  return Status::Success;
}

Status Model::launch_graph(Handle stream, Handle graph) {
  const std::scoped_lock lock(mutex_);
  const Stream* target = find(streams_, stream);
  const Program* program = find(graphs_, graph);
  if (target == nullptr || program == nullptr) return Status::InvalidHandle;
  if (target->position.capture) return Status::CaptureUnsupported;
  scheduler_.submit(target->queue, *program);
  return Status::Success;
}

Status Model::destroy_graph(Handle graph) {
  const std::scoped_lock lock(mutex_);
  return erased(graphs_.erase(graph));
}

}  // namespace draftgraph::mock
