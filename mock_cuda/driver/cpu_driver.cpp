#include "draftgraph/cpu_driver.hpp"

#include <limits>
#include <random>
#include <sstream>

#include "draftgraph/internal/fail.hpp"
#include "driver/model_collectives.hpp"
#include "driver/model_errors.hpp"
#include "driver/model_turns.hpp"
#include "model/model.hpp"

namespace draftgraph {
namespace {

using mock::Call;
using mock::Status;
using Body = std::function<void(Call&)>;

constexpr std::array kFallibleMethods{"allocate",         "available_memory",
                                      "begin_capture",    "can_map_peer",
                                      "capture_state",    "copy",
                                      "create_event",     "create_stream",
                                      "device_info",      "elapsed_ms",
                                      "end_capture",      "export_memory",
                                      "has_completed",    "import_memory",
                                      "is_integrated",    "is_page_locked",
                                      "launch",           "launch_graph",
                                      "make_collectives", "map",
                                      "map_peer",         "prime",
                                      "record_event",     "register_host",
                                      "reserve",          "retain_in_capture",
                                      "synchronize",      "synchronize_event",
                                      "wait_event",       "zero"};

// Tells this model's devices and memory from any other's, in this process or another.
std::string new_identity() {
  std::random_device random;
  return concat("virtual-", std::hex, random(), random());
}

mock::UseMode use_mode(AccessMode mode) {
  switch (mode) {
    case AccessMode::Read:
      return mock::UseMode::Read;
    case AccessMode::EarlyRead:
      return mock::UseMode::EarlyRead;
    case AccessMode::Write:
      return mock::UseMode::Write;
    case AccessMode::Exchange:
      break;
  }
  return mock::UseMode::Reach;
}

class ModelDriver final : public CpuDriver {
 public:
  explicit ModelDriver(const CpuModelOptions& options)
      : model_(
            options,
            [this](const mock::Report& report) {
              findings_.push_back({std::string(report.finding.rule), report.finding.message});
            },
            false) {}

  std::vector<ModelFinding> take_findings() override {
    std::vector<ModelFinding> taken;
    model_.inspect("take_findings", [&](Call&) {
      taken.swap(findings_);
      model_.reporter.forget_repeats();
    });
    return taken;
  }

  ModelObjects live_objects() override {
    ModelObjects objects;
    model_.inspect("live_objects", [&](Call&) {
      for (int device = 0; device < device_count(); ++device) {
        objects.allocations += model_.memory.held_on(device).size();
      }
      objects.streams = model_.streams.count();
      objects.events = model_.events.count();
      objects.graphs = model_.replays.count();
      objects.communicators = model_.communicators.count();
    });
    return objects;
  }

  void fail_call(std::string_view method, int nth) override {
    if (!method.empty() && std::ranges::count(kFallibleMethods, method) == 0) {
      fail(ErrorCode::InvalidInput, "'", method, "' is not a Driver method that can fail");
    }
    if (nth < 1) fail(ErrorCode::InvalidInput, "calls are counted from 1, not ", nth);
    model_.inspect("fail_call", [&](Call&) { model_.fail_call(method, nth); });
  }

  void stall(int device, std::chrono::nanoseconds duration, int after) override {
    plan_trouble(device, after, [&](Call&) { model_.scheduler.stall(device, duration, after); });
  }

  void kill(int device, int after) override {
    plan_trouble(device, after, [&](Call&) { model_.scheduler.kill(device, after); });
  }

  int device_count() override { return model_.options.devices; }

  // An H100's figures, so that ops plan here as they do there.
  DeviceInfo device_info(int device) override {
    call("device_info", "reading properties", device, [&](Call&) { model_.check_device(device); });
    return {.name = "virtual device",
            .is_virtual = true,
            .compute_capability = 90,
            .sm_count = 132,
            .shared_memory_per_block = 227 * 1024,
            .work_queues = std::numeric_limits<int>::max(),
            .uuid = concat(identity_, "-", device)};
  }

  bool is_integrated(int device) override {
    call("is_integrated", "reading properties", device,
         [&](Call&) { model_.check_device(device); });
    return model_.options.integrated;
  }

  std::shared_ptr<Turns> take_turns(int threads) override {
    return std::make_shared<mock::ModelTurns>(model_, threads);
  }

  std::shared_ptr<Collectives> make_collectives(const CollectiveSetup& setup) override {
    call("make_collectives", "starting NCCL", setup.device,
         [&](Call&) { model_.check_device(setup.device); });
    return mock::make_model_collectives(model_, setup);
  }

  void* allocate(int device, MemoryKind kind, std::size_t bytes) override {
    void* address = nullptr;
    const char* where = kind == MemoryKind::Device ? "" : " of pinned host memory";
    call("allocate", concat("allocating ", bytes, " bytes", where), device, [&](Call& current) {
      address = model_.allocator.allocate(
          current,
          kind == MemoryKind::Device ? mock::AllocationKind::Device : mock::AllocationKind::Pinned,
          device, bytes);
    });
    return address;
  }

  void free(int /*device*/, MemoryKind kind, void* address) noexcept override {
    model_.release("free", [&](Call& current) {
      model_.allocator.free(current, address, kind == MemoryKind::Pinned);
    });
  }

  void* reserve(int device, std::size_t bytes) override {
    void* address = nullptr;
    call("reserve", concat("reserving addresses for ", bytes, " bytes"), device,
         [&](Call& current) { address = model_.allocator.reserve(current, device, bytes); });
    return address;
  }

  void unreserve(int /*device*/, void* address, std::size_t /*bytes*/) noexcept override {
    model_.release("unreserve", [&](Call&) { model_.allocator.unreserve(address); });
  }

  void map(int device, void* address, std::size_t bytes) override {
    call("map", concat("allocating ", bytes, " bytes"), device,
         [&](Call& current) { model_.allocator.map(current, address, bytes); });
  }

  void unmap(int /*device*/, void* address, std::size_t /*bytes*/) noexcept override {
    model_.release("unmap", [&](Call& current) { model_.allocator.unmap(current, address); });
  }

  void register_host(int device, void* address, std::size_t bytes) override {
    call("register_host", concat("registering ", bytes, " bytes"), device, [&](Call& current) {
      model_.check_device(device);
      model_.allocator.register_host(current, device, address, bytes);
    });
  }

  void unregister_host(int /*device*/, void* address) noexcept override {
    model_.release("unregister_host",
                   [&](Call& current) { model_.allocator.unregister_host(current, address); });
  }

  bool is_page_locked(int device, const void* address) override {
    bool is_locked = false;
    call("is_page_locked", "querying an address", device, [&](Call&) {
      const mock::Allocation& found = *model_.memory.find(address);
      is_locked = found.held && found.is_on_host() && found.kind != mock::AllocationKind::Foreign;
    });
    return is_locked;
  }

  void copy(StreamView stream, void* to, const void* from, std::size_t bytes) override {
    call("copy", "a copy", stream.device, [&](Call& current) {
      model_.transfers.copy(current, stream.handle, {{to}, {from}, {bytes}});
    });
  }

  void zero(StreamView stream, void* address, std::size_t bytes) override {
    call("zero", "zeroing", stream.device, [&](Call& current) {
      model_.transfers.fill(current, stream.handle, {{address}, {bytes}});
    });
  }

  void map_peer(int device, int peer) override {
    call("map_peer", concat("mapping the memory of device ", peer), device, [&](Call&) {
      model_.check_device(peer);
      model_.memory.set_mapped(device, peer, false, true);
    });
  }

  bool can_map_peer(int device, int peer) override {
    call("can_map_peer", "querying peer access", device, [&](Call&) { model_.check_device(peer); });
    return device != peer;
  }

  std::string export_memory(int device, const void* address) override {
    call("export_memory", "exporting memory by IPC", device, [&](Call&) {
      const mock::Allocation& found = *model_.memory.find(address);
      if (found.kind == mock::AllocationKind::Device && !found.reserved) return;
      mock::refuse(Status::InvalidValue, "it is not a plain device allocation");
    });
    return concat(identity_, " ", address);
  }

  // Several RankGroups on one model can stand for processes.
  std::shared_ptr<void> import_memory(int device, const std::string& handle) override {
    std::string identity;
    void* address = nullptr;
    std::istringstream(handle) >> identity >> address;
    call("import_memory", "opening a peer's memory by IPC", device, [&](Call&) {
      if (identity != identity_) {
        mock::refuse(Status::NotSupported, "the CPU model's memory does not cross processes");
      }
      model_.memory.set_mapped(device, model_.memory.find(address)->device, false, true);
    });
    return {address, [](void*) {}};
  }

  std::size_t available_memory(int device) override {
    std::size_t available = 0;
    call("available_memory", "querying free memory", device, [&](Call&) {
      model_.check_device(device);
      available = model_.memory.available(device);
    });
    return available;
  }

  StreamView create_stream(int device) override {
    StreamView stream{device};
    call("create_stream", "creating a stream", device,
         [&](Call&) { stream.handle = model_.streams.create(device, false); });
    return stream;
  }

  void destroy_stream(StreamView stream) noexcept override {
    model_.release("destroy_stream",
                   [&](Call& current) { model_.streams.destroy(current, stream.handle); });
  }

  void synchronize(StreamView stream) override {
    call("synchronize", "queued work", stream.device,
         [&](Call& current) { model_.streams.synchronize(current, stream.handle); });
  }

  void synchronize_device(int device) noexcept override {
    model_.release("synchronize_device", [&](Call& current) {
      model_.captures.check_unsafe_call(current);
      model_.streams.finish_device(current, device);
    });
  }

  EventView create_event(int device) override {
    EventView event{device};
    call("create_event", "creating an event", device,
         [&](Call&) { event.handle = model_.events.create(device, true); });
    return event;
  }

  void destroy_event(EventView event) noexcept override {
    model_.release("destroy_event", [&](Call&) { model_.events.destroy(event.handle); });
  }

  void record_event(StreamView stream, EventView event) override {
    call("record_event", "recording an event", stream.device,
         [&](Call& current) { model_.events.record(current, event.handle, stream.handle); });
  }

  void wait_event(StreamView stream, EventView event) override {
    call("wait_event", "waiting for an event", stream.device,
         [&](Call& current) { model_.events.wait(current, stream.handle, event.handle); });
  }

  void synchronize_event(EventView event) override {
    call("synchronize_event", "queued work", event.device,
         [&](Call& current) { model_.events.synchronize(current, event.handle); });
  }

  bool has_completed(EventView event) override {
    bool completed = false;
    call("has_completed", "queued work", event.device,
         [&](Call& current) { completed = model_.events.query(current, event.handle); });
    return completed;
  }

  double elapsed_ms(EventView start, EventView end) override {
    double elapsed = 0;
    call("elapsed_ms", "timing events", start.device, [&](Call& current) {
      const std::optional<double> time =
          model_.events.elapsed_ms(current, start.handle, end.handle);
      if (!time) mock::refuse(Status::NotReady, "the work has not finished");
      elapsed = *time;
    });
    return elapsed;
  }

  // Twins are linked into the program, so there is nothing to load.
  void prime(StreamView stream, const Launch& launch) override {
    call("prime", launch.name, stream.device, [&](Call&) { model_.check_device(stream.device); });
  }

  void launch(StreamView stream, const Launch& launch) override {
    if (const auto& collective = launch.collective) {
      return collective->collectives->enqueue(stream, *collective);
    }
    call("launch", launch.name, stream.device, [&](Call& current) {
      const mock::StreamPtr target = model_.streams.use_for_work(current, stream.handle);
      const auto kind = launch.is_copy ? mock::WorkKind::Copy : mock::WorkKind::Kernel;
      mock::Work work = model_.new_work(current, kind, launch.name, target->device());
      for (const auto& [buffer, mode] : launch.accesses) {
        if (buffer.empty()) continue;
        work.uses.push_back(model_.memory.use(buffer.data(), buffer.size(), use_mode(mode)));
      }
      for (const CpuStep& step : launch.cpu) {
        std::visit([&](const auto& each) { work.steps.emplace_back(each); }, step);
      }
      model_.streams.enqueue(current, *target, mock::share(std::move(work)));
    });
  }

  void begin_capture(StreamView stream, const CaptureContext& /*intent*/) override {
    call("begin_capture", "beginning a capture", stream.device, [&](Call& current) {
      model_.captures.begin(current, *model_.streams.use(current, stream.handle),
                            mock::CaptureMode::ThreadLocal);
    });
  }

  GraphView end_capture(StreamView stream) override {
    GraphView graph{stream.device};
    call("end_capture", "ending a capture", stream.device, [&](Call& current) {
      graph.handle = model_.replays.instantiate(
          current, model_.captures.end(current, *model_.streams.use(current, stream.handle)));
    });
    return graph;
  }

  void discard_capture(StreamView stream) noexcept override {
    model_.release("discard_capture", [&](Call& current) {
      const mock::StreamPtr origin = model_.streams.find(current.thread(), stream.handle);
      if (!origin->position.capture) return;
      origin->position.capture->invalidated = true;  // an unfinished capture is not judged
      model_.captures.end(current, *origin);
    });
  }

  CaptureState capture_state(StreamView stream) override {
    CaptureState state;
    call("capture_state", "querying a capture", stream.device, [&](Call& current) {
      const auto& [capture, after] = model_.streams.use(current, stream.handle)->position;
      if (capture)
        state = {capture->id, after.empty() ? 0 : after.back() + 1, capture->invalidated};
    });
    return state;
  }

  void retain_in_capture(StreamView stream, const std::shared_ptr<void>& token) override {
    call("retain_in_capture", "tying memory to a graph", stream.device, [&](Call& current) {
      const auto& capture = model_.streams.use(current, stream.handle)->position.capture;
      mock::require(capture != nullptr);
      capture->graph->retained.push_back(token);
    });
  }

  void launch_graph(StreamView stream, GraphView graph) override {
    call("launch_graph", "launching a graph", stream.device,
         [&](Call& current) { model_.replays.launch(current, graph.handle, stream.handle); });
  }

  void destroy_graph(GraphView graph) noexcept override {
    model_.release("destroy_graph",
                   [&](Call& current) { model_.replays.destroy(current, graph.handle); });
  }

 private:
  void call(std::string_view method, std::string_view what, int device, const Body& body) {
    mock::throw_unless_success(model_.call(method, body), what, device);
  }

  void plan_trouble(int device, int after, const Body& body) {
    if (device < 0 || device >= device_count()) {
      fail(ErrorCode::InvalidInput, "there is no virtual device ", device);
    }
    if (after < 0) fail(ErrorCode::InvalidInput, "trouble cannot begin ", -after, " launches ago");
    model_.inspect("plan_trouble", body);
  }

  std::string identity_ = new_identity();
  std::vector<ModelFinding> findings_;  // guarded by the model's lock
  mock::Model model_;
};

}  // namespace

std::shared_ptr<CpuDriver> make_cpu_driver(const CpuModelOptions& options) {
  return std::make_shared<ModelDriver>(options);
}

std::shared_ptr<CpuDriver> make_cpu_driver(int device_count) {
  return make_cpu_driver(CpuModelOptions{.devices = device_count});
}

}  // namespace draftgraph
