#include "draftgraph/memory_plan.hpp"

#include <atomic>
#include <map>
#include <mutex>
#include <numeric>

#include "collectives/collectives.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

class IdleCollectives final : public Collectives {
 public:
  using Collectives::Collectives;

  void join(const std::vector<Message>& /*offers*/, std::unique_ptr<Post> /*post*/,
            const std::function<void()>& /*keep_waiting*/) override {}
  void enqueue(StreamView /*stream*/, const Collective& /*collective*/) override {}
};

// Keeps only what the rules ask about, which is the streams that are being captured.
class PlanningDriver final : public Driver {
 public:
  explicit PlanningDriver(int devices) : devices_(devices) {}

  std::size_t pinned_bytes(int device) {
    const std::scoped_lock lock(mutex_);
    std::size_t total = 0;
    for (const auto& [address, pinned] : pinned_)
      total += pinned.first == device ? pinned.second : 0;
    return total;
  }

  int device_count() override { return devices_; }
  DeviceInfo device_info(int device) override {
    return {.name = "planned device",
            .is_virtual = true,
            .holds_data = false,
            .compute_capability = 90,
            .sm_count = 132,
            .shared_memory_per_block = 227 * 1024,
            .uuid = std::to_string(device)};
  }
  bool is_integrated(int) override { return false; }
  std::shared_ptr<Turns> take_turns(int) override { return nullptr; }
  std::shared_ptr<Collectives> make_collectives(const CollectiveSetup& setup) override {
    return std::make_shared<IdleCollectives>(setup);
  }

  // Only small pinned buffers, such as a status, are read by the host.
  void* allocate(int device, MemoryKind kind, std::size_t bytes) override {
    if (kind == MemoryKind::Device || bytes > kMostTouchedBytes) {
      void* address = reserve(device, bytes);
      if (kind != MemoryKind::Device) register_host(device, address, bytes);
      return address;
    }
    const std::scoped_lock lock(mutex_);
    void* address = touched_.emplace_back(bytes).data();
    pinned_[address] = {device, bytes};
    return address;
  }
  void free(int device, MemoryKind, void* address) noexcept override {
    unregister_host(device, address);
  }
  void* reserve(int, std::size_t bytes) override {
    constexpr std::size_t kAlignment = 512;
    const std::uintptr_t first = next_address_.fetch_add((bytes / kAlignment + 1) * kAlignment);
    return reinterpret_cast<void*>(first);  // NOLINT(performance-no-int-to-ptr)
  }
  void unreserve(int, void*, std::size_t) noexcept override {}
  void map(int, void*, std::size_t) override {}
  void unmap(int, void*, std::size_t) noexcept override {}
  void register_host(int device, void* address, std::size_t bytes) override {
    const std::scoped_lock lock(mutex_);
    pinned_[address] = {device, bytes};
  }
  void unregister_host(int, void* address) noexcept override {
    const std::scoped_lock lock(mutex_);
    pinned_.erase(address);
  }
  bool is_page_locked(int, const void*) override { return false; }
  void copy(StreamView, void*, const void*, std::size_t) override {}
  void zero(StreamView, void*, std::size_t) override {}
  void map_peer(int, int) override {}
  bool can_map_peer(int, int) override { return true; }
  std::string export_memory(int, const void*) override { return {}; }
  std::shared_ptr<void> import_memory(int, const std::string&) override { return nullptr; }
  std::size_t available_memory(int) override { return 0; }

  StreamView create_stream(int device) override { return {device, reserve(device, 1)}; }
  void destroy_stream(StreamView) noexcept override {}
  void synchronize(StreamView) override {}
  void synchronize_device(int) noexcept override {}
  EventView create_event(int device) override { return {device, reserve(device, 1)}; }
  void destroy_event(EventView) noexcept override {}
  void record_event(StreamView stream, EventView event) override {
    const std::scoped_lock lock(mutex_);
    captures_[event.handle] = captures_[stream.handle];
  }
  void wait_event(StreamView stream, EventView event) override {
    const std::scoped_lock lock(mutex_);
    if (captures_[event.handle].id != 0) captures_[stream.handle] = captures_[event.handle];
  }
  void synchronize_event(EventView) override {}
  bool has_completed(EventView) override { return true; }
  double elapsed_ms(EventView, EventView) override { return 0; }

  void prime(StreamView, const Launch&) override {}
  void launch(StreamView stream, const Launch&) override {
    const std::scoped_lock lock(mutex_);
    captures_[stream.handle].newest = ++count_;
  }

  void begin_capture(StreamView stream, const CaptureContext&) override {
    const std::scoped_lock lock(mutex_);
    captures_[stream.handle].id = ++count_;
  }
  GraphView end_capture(StreamView stream) override {
    discard_capture(stream);
    return {stream.device, reserve(stream.device, 1)};
  }
  void discard_capture(StreamView stream) noexcept override {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t ended = captures_[stream.handle].id;
    std::erase_if(captures_, [&](const auto& each) { return each.second.id == ended; });
  }
  CaptureState capture_state(StreamView stream) override {
    const std::scoped_lock lock(mutex_);
    return captures_[stream.handle];
  }
  void retain_in_capture(StreamView, const std::shared_ptr<void>&) override {}
  void launch_graph(StreamView, GraphView) override {}
  void destroy_graph(GraphView) noexcept override {}

 private:
  static constexpr std::size_t kMostTouchedBytes = std::size_t{1} << 20;

  int devices_;
  // In the half of the address space that no program can have.
  std::atomic<std::uintptr_t> next_address_ = std::uintptr_t{1} << 63;
  std::mutex mutex_;
  std::vector<std::vector<std::byte>> touched_;
  std::map<void*, std::pair<int, std::size_t>> pinned_;  // the device and the size
  std::map<void*, CaptureState> captures_;               // of streams and events
  std::uint64_t count_ = 0;
};

}  // namespace

std::vector<MemoryPlan> plan_memory(
    int world_size,
    const std::function<std::shared_ptr<void>(const std::shared_ptr<RankGroup>&)>& load) {
  if (world_size < 1 || world_size > RankGroup::kMaxRanks) {
    fail(ErrorCode::InvalidInput, "a plan has 1 to ", RankGroup::kMaxRanks, " ranks, not ",
         world_size);
  }
  const auto driver = std::make_shared<PlanningDriver>(world_size);
  std::vector<int> devices(world_size);
  std::iota(devices.begin(), devices.end(), 0);
  const auto group = std::make_shared<RankGroup>(driver, devices);
  const std::shared_ptr<void> loaded = load(group);
  std::vector<MemoryPlan> plans;
  for (const auto& rank : group->local_ranks()) {
    plans.push_back({rank->memory_use(), driver->pinned_bytes(rank->device())});
  }
  return plans;
}

}  // namespace draftgraph
