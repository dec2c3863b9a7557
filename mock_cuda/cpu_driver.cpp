#include "draftgraph/cpu_driver.hpp"

#include <cstring>
#include <limits>
#include <string_view>

#include "draftgraph/error.hpp"
#include "model/model.hpp"

namespace draftgraph {
namespace {

using mock::Status;

std::string_view describe(Status status) {
  switch (status) {
    case Status::Success:
      return "no error";
    case Status::InvalidDevice:
      return "there is no such device";
    case Status::InvalidHandle:
      return "the handle is not valid";
    case Status::OutOfMemory:
      return "out of memory";
    case Status::NotReady:
      return "the work has not finished";
    case Status::IllegalState:
      return "the call is not legal in the present state of capture";
    case Status::LaunchFailure:
      return "a launch failed";
    case Status::CaptureUnsupported:
      return "the call is not allowed on a capturing stream";
    case Status::CaptureInvalidated:
      return "an earlier error invalidated the capture";
    case Status::CaptureUnjoined:
      return "a stream forked from the capture was never joined";
    case Status::CaptureIsolation:
      return "a capture cannot depend on work outside it";
  }
  return "unknown status";
}

void check(Status status, std::string_view what, int device) {
  if (status == Status::Success) return;
  fail(status == Status::OutOfMemory ? ErrorCode::OutOfMemory : ErrorCode::Device, what,
       " failed on virtual device ", device, ": ", describe(status));
}

class CpuDriver final : public Driver {
 public:
  explicit CpuDriver(int device_count) : model_(device_count) {}

  int device_count() override { return model_.device_count(); }

  // An H100's figures, so that ops plan here as they do there.
  DeviceInfo device_info(int device) override {
    check(model_.check_device(device), "reading properties", device);
    return {.name = "virtual device",
            .is_virtual = true,
            .compute_capability = 90,
            .sm_count = 132,
            .shared_memory_per_block = 227 * 1024,
            .work_queues = std::numeric_limits<int>::max()};
  }

  void* allocate(int device, MemoryKind /*kind*/, std::size_t bytes) override {
    void* address = nullptr;
    check(model_.allocate(device, bytes, &address), concat("allocating ", bytes, " bytes"), device);
    return address;
  }

  void free(int device, MemoryKind /*kind*/, void* address) noexcept override {
    model_.free(device, address);
  }

  void copy(StreamView stream, void* to, const void* from, std::size_t bytes) override {
    check(model_.enqueue(stream.handle, {Compute{[=] { std::memcpy(to, from, bytes); }}}), "a copy",
          stream.device);
  }

  void zero(StreamView stream, void* address, std::size_t bytes) override {
    check(model_.enqueue(stream.handle, {Compute{[=] { std::memset(address, 0, bytes); }}}),
          "zeroing", stream.device);
  }

  void map_peer(int device, int peer) override {
    check(model_.check_device(peer), "mapping a peer", device);
  }

  StreamView create_stream(int device) override {
    StreamView stream{device};
    check(model_.create_stream(device, &stream.handle), "creating a stream", device);
    return stream;
  }

  void destroy_stream(StreamView stream) noexcept override { model_.destroy_stream(stream.handle); }

  void synchronize(StreamView stream) override {
    std::string fault;
    const Status status = model_.synchronize(stream.handle, &fault);
    check(status, fault.empty() ? "queued work" : "queued work (" + fault + ")", stream.device);
  }

  EventView create_event(int device) override {
    EventView event{device};
    check(model_.create_event(device, &event.handle), "creating an event", device);
    return event;
  }

  void destroy_event(EventView event) noexcept override { model_.destroy_event(event.handle); }

  void record_event(StreamView stream, EventView event) override {
    check(model_.record_event(stream.handle, event.handle), "recording an event", stream.device);
  }

  void wait_event(StreamView stream, EventView event) override {
    check(model_.wait_event(stream.handle, event.handle), "waiting for an event", stream.device);
  }

  double elapsed_ms(EventView start, EventView end) override {
    mock::Clock::duration time{};
    check(model_.elapsed(start.handle, end.handle, &time), "timing events", start.device);
    return std::chrono::duration<double, std::milli>(time).count();
  }

  // Twins are linked into the program, so there is nothing to load.
  void prime(StreamView /*stream*/, const Launch& /*launch*/) override {}

  void launch(StreamView stream, const Launch& launch) override {
    std::vector<mock::Command> commands;
    for (const CpuStep& step : launch.cpu) {
      std::visit([&](const auto& command) { commands.emplace_back(command); }, step);
    }
    check(model_.enqueue(stream.handle, std::move(commands)), launch.name, stream.device);
  }

  void begin_capture(StreamView stream, const CaptureContext& /*intent*/) override {
    check(model_.begin_capture(stream.handle), "beginning a capture", stream.device);
  }

  GraphView end_capture(StreamView stream) override {
    GraphView graph{stream.device};
    check(model_.end_capture(stream.handle, &graph.handle), "ending a capture", stream.device);
    return graph;
  }

  void discard_capture(StreamView stream) noexcept override {
    mock::Handle graph = nullptr;
    if (model_.end_capture(stream.handle, &graph) == Status::Success) model_.destroy_graph(graph);
  }

  bool is_capturing(StreamView stream) override {
    bool capturing = false;
    check(model_.is_capturing(stream.handle, &capturing), "querying a capture", stream.device);
    return capturing;
  }

  void launch_graph(StreamView stream, GraphView graph) override {
    check(model_.launch_graph(stream.handle, graph.handle), "launching a graph", stream.device);
  }

  void destroy_graph(GraphView graph) noexcept override { model_.destroy_graph(graph.handle); }

 private:
  mock::Model model_;
};

}  // namespace

std::shared_ptr<Driver> make_cpu_driver(int device_count) {
  constexpr int kMaxDevices = 64;
  if (device_count < 1 || device_count > kMaxDevices) {
    fail(ErrorCode::InvalidInput, "the CPU model has 1 to ", kMaxDevices, " devices, not ",
         device_count);
  }
  return std::make_shared<CpuDriver>(device_count);
}

}  // namespace draftgraph
