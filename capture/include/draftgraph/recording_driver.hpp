#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "draftgraph/driver.hpp"
#include "draftgraph/export.hpp"
#include "draftgraph/graph_shape.hpp"

namespace draftgraph {

class ShapeRecorder;

enum class CallKind : std::uint8_t {
  Allocate,
  Free,
  Copy,
  Zero,
  CreateStream,
  Launch,
  BeginCapture,
  LaunchGraph,
};

struct Call {
  CallKind kind = CallKind::Launch;
  int device = -1;
  bool captured = false;  // launches only
  std::string name;       // launches only
};

// Forwards to another driver and logs its calls, so a test sees one log on every backend.
class DRAFTGRAPH_API RecordingDriver final : public Driver {
 public:
  explicit RecordingDriver(std::shared_ptr<Driver> inner);
  ~RecordingDriver() override;

  std::vector<Call> calls() const;
  std::vector<Call> calls(CallKind kind) const;
  // Of the captures that have succeeded, oldest first. A copy is named "copy", a fill "zero".
  std::vector<GraphShape> graphs() const;
  void clear();

  int device_count() override;
  DeviceInfo device_info(int device) override;
  std::shared_ptr<Turns> take_turns(int threads) override;
  std::shared_ptr<Collectives> make_collectives(const CollectiveSetup& setup) override;
  void* allocate(int device, MemoryKind kind, std::size_t bytes) override;
  void free(int device, MemoryKind kind, void* address) noexcept override;
  void* reserve(int device, std::size_t bytes) override;
  void unreserve(int device, void* address, std::size_t bytes) noexcept override;
  void map(int device, void* address, std::size_t bytes) override;
  void unmap(int device, void* address, std::size_t bytes) noexcept override;
  void register_host(int device, void* address, std::size_t bytes) override;
  void unregister_host(int device, void* address) noexcept override;
  bool is_page_locked(int device, const void* address) override;
  bool is_integrated(int device) override;
  void copy(StreamView stream, void* to, const void* from, std::size_t bytes) override;
  void zero(StreamView stream, void* address, std::size_t bytes) override;
  void map_peer(int device, int peer) override;
  bool can_map_peer(int device, int peer) override;
  std::string export_memory(int device, const void* address) override;
  std::shared_ptr<void> import_memory(int device, const std::string& handle) override;
  std::size_t available_memory(int device) override;
  StreamView create_stream(int device) override;
  void destroy_stream(StreamView stream) noexcept override;
  void synchronize(StreamView stream) override;
  void synchronize_device(int device) noexcept override;
  EventView create_event(int device) override;
  void destroy_event(EventView event) noexcept override;
  void record_event(StreamView stream, EventView event) override;
  void wait_event(StreamView stream, EventView event) override;
  void synchronize_event(EventView event) override;
  bool has_completed(EventView event) override;
  double elapsed_ms(EventView start, EventView end) override;
  void prime(StreamView stream, const Launch& launch) override;
  void launch(StreamView stream, const Launch& launch) override;
  void mark_launches(StreamView stream) noexcept override;
  void begin_capture(StreamView stream, const CaptureContext& intent) override;
  GraphView end_capture(StreamView stream) override;
  void discard_capture(StreamView stream) noexcept override;
  CaptureState capture_state(StreamView stream) override;
  void retain_in_capture(StreamView stream, const std::shared_ptr<void>& token) override;
  void launch_graph(StreamView stream, GraphView graph) override;
  void destroy_graph(GraphView graph) noexcept override;

 private:
  void log(Call call);
  void add_to_shape(StreamView stream, const std::string& op);
  GraphShape end_shape(StreamView stream);

  std::shared_ptr<Driver> inner_;
  mutable std::mutex mutex_;
  std::vector<Call> calls_;
  std::unique_ptr<ShapeRecorder> shapes_;
  std::vector<GraphShape> graphs_;
};

}  // namespace draftgraph
