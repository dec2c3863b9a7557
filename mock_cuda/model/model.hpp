// The model of CUDA. Like CUDA it returns statuses; adapters decide how to present them.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "model/scheduler.hpp"

namespace draftgraph::mock {

enum class Status : std::uint8_t {
  Success,
  InvalidDevice,
  InvalidHandle,
  OutOfMemory,
  NotReady,
  IllegalState,
  LaunchFailure,
  CaptureUnsupported,
  CaptureInvalidated,
  CaptureUnjoined,
  CaptureIsolation,
};

// Streams, events and graphs are named by opaque handles, which are never reused.
using Handle = void*;

class Model {
 public:
  explicit Model(int device_count) : device_count_(device_count) {}

  int device_count() const noexcept { return device_count_; }
  Status check_device(int device) const noexcept;

  Status allocate(int device, std::size_t bytes, void** address);
  Status free(int device, void* address);

  Status create_stream(int device, Handle* stream);
  Status destroy_stream(Handle stream);
  Status enqueue(Handle stream, std::vector<Command> commands);
  // `fault` receives what a twin threw, if one did.
  Status synchronize(Handle stream, std::string* fault);

  Status create_event(int device, Handle* event);
  Status destroy_event(Handle event);
  Status record_event(Handle stream, Handle event);
  Status wait_event(Handle stream, Handle event);
  Status elapsed(Handle start, Handle end, Clock::duration* time);

  Status begin_capture(Handle stream);
  Status end_capture(Handle stream, Handle* graph);
  Status is_capturing(Handle stream, bool* capturing);
  Status launch_graph(Handle stream, Handle graph);
  Status destroy_graph(Handle graph);

 private:
  // Commands are kept in the order they were issued, which is one legal order of the graph.
  struct Capture {
    Handle origin = nullptr;
    std::vector<Command> commands;
    int launches = 0;
    bool invalidated = false;
    bool ended = false;
  };
  // A point in a capture: for each stream in it, the last of its launches that comes before.
  struct CapturePoint {
    std::shared_ptr<Capture> capture;
    std::map<Handle, int> after;
  };
  struct Stream {
    std::shared_ptr<Queue> queue;
    CapturePoint position;  // its capture is null outside one
  };
  struct Event {
    std::shared_ptr<Timestamp> time;
    CapturePoint position;
  };
  struct FreeMemory {
    void operator()(void* address) const noexcept { std::free(address); }
  };

  Handle new_handle() { return &handles_.emplace_back(); }
  void submit(const Stream& stream, std::vector<Command> commands);

  int device_count_;
  std::mutex mutex_;
  std::deque<char> handles_;
  std::map<void*, std::unique_ptr<void, FreeMemory>> allocations_;
  std::map<Handle, Stream> streams_;
  std::map<Handle, Event> events_;
  std::map<Handle, Program> graphs_;
  Scheduler scheduler_;
};

}  // namespace draftgraph::mock
