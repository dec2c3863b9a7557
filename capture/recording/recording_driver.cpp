#include "draftgraph/recording_driver.hpp"

#include "draftgraph/launch.hpp"
#include "recording/shape_recorder.hpp"

namespace draftgraph {

RecordingDriver::RecordingDriver(std::shared_ptr<Driver> inner)
    : inner_(std::move(inner)), shapes_(std::make_unique<ShapeRecorder>()) {}

RecordingDriver::~RecordingDriver() = default;

std::vector<Call> RecordingDriver::calls() const {
  const std::scoped_lock lock(mutex_);
  return calls_;
}

std::vector<Call> RecordingDriver::calls(CallKind kind) const {
  std::vector<Call> matching = calls();
  std::erase_if(matching, [&](const Call& call) { return call.kind != kind; });
  return matching;
}

std::vector<GraphShape> RecordingDriver::graphs() const {
  const std::scoped_lock lock(mutex_);
  return graphs_;
}

void RecordingDriver::clear() {
  const std::scoped_lock lock(mutex_);
  calls_.clear();
  graphs_.clear();
}

void RecordingDriver::log(Call call) {
  const std::scoped_lock lock(mutex_);
  calls_.push_back(std::move(call));
}

void RecordingDriver::add_to_shape(StreamView stream, const std::string& op) {
  const std::scoped_lock lock(mutex_);
  shapes_->add(stream, op);
}

GraphShape RecordingDriver::end_shape(StreamView stream) {
  const std::scoped_lock lock(mutex_);
  return shapes_->end(stream);
}

int RecordingDriver::device_count() { return inner_->device_count(); }

DeviceInfo RecordingDriver::device_info(int device) { return inner_->device_info(device); }

std::shared_ptr<Turns> RecordingDriver::take_turns(int threads) {
  return inner_->take_turns(threads);
}

std::shared_ptr<Collectives> RecordingDriver::make_collectives(const CollectiveSetup& setup) {
  return inner_->make_collectives(setup);
}

void* RecordingDriver::allocate(int device, MemoryKind kind, std::size_t bytes) {
  log({CallKind::Allocate, device});
  return inner_->allocate(device, kind, bytes);
}

void RecordingDriver::free(int device, MemoryKind kind, void* address) noexcept {
  log({CallKind::Free, device});
  inner_->free(device, kind, address);
}

void* RecordingDriver::reserve(int device, std::size_t bytes) {
  log({CallKind::Allocate, device});
  return inner_->reserve(device, bytes);
}

void RecordingDriver::unreserve(int device, void* address, std::size_t bytes) noexcept {
  log({CallKind::Free, device});
  inner_->unreserve(device, address, bytes);
}

void RecordingDriver::map(int device, void* address, std::size_t bytes) {
  inner_->map(device, address, bytes);
}

void RecordingDriver::unmap(int device, void* address, std::size_t bytes) noexcept {
  inner_->unmap(device, address, bytes);
}

void RecordingDriver::register_host(int device, void* address, std::size_t bytes) {
  inner_->register_host(device, address, bytes);
}

void RecordingDriver::unregister_host(int device, void* address) noexcept {
  inner_->unregister_host(device, address);
}

bool RecordingDriver::is_page_locked(int device, const void* address) {
  return inner_->is_page_locked(device, address);
}

bool RecordingDriver::is_integrated(int device) { return inner_->is_integrated(device); }

void RecordingDriver::copy(StreamView stream, void* to, const void* from, std::size_t bytes) {
  log({CallKind::Copy, stream.device});
  inner_->copy(stream, to, from, bytes);
  add_to_shape(stream, "copy");
}

void RecordingDriver::zero(StreamView stream, void* address, std::size_t bytes) {
  log({CallKind::Zero, stream.device});
  inner_->zero(stream, address, bytes);
  add_to_shape(stream, "zero");
}

void RecordingDriver::map_peer(int device, int peer) { inner_->map_peer(device, peer); }

bool RecordingDriver::can_map_peer(int device, int peer) {
  return inner_->can_map_peer(device, peer);
}

std::string RecordingDriver::export_memory(int device, const void* address) {
  return inner_->export_memory(device, address);
}

std::shared_ptr<void> RecordingDriver::import_memory(int device, const std::string& handle) {
  return inner_->import_memory(device, handle);
}

std::size_t RecordingDriver::available_memory(int device) {
  return inner_->available_memory(device);
}

StreamView RecordingDriver::create_stream(int device) {
  log({CallKind::CreateStream, device});
  return inner_->create_stream(device);
}

void RecordingDriver::destroy_stream(StreamView stream) noexcept { inner_->destroy_stream(stream); }

void RecordingDriver::synchronize(StreamView stream) { inner_->synchronize(stream); }

void RecordingDriver::mark_launches(StreamView stream) noexcept { inner_->mark_launches(stream); }

void RecordingDriver::synchronize_device(int device) noexcept {
  inner_->synchronize_device(device);
}

EventView RecordingDriver::create_event(int device) { return inner_->create_event(device); }

void RecordingDriver::destroy_event(EventView event) noexcept { inner_->destroy_event(event); }

void RecordingDriver::record_event(StreamView stream, EventView event) {
  inner_->record_event(stream, event);
  const std::scoped_lock lock(mutex_);
  shapes_->record(stream, event);
}

void RecordingDriver::wait_event(StreamView stream, EventView event) {
  inner_->wait_event(stream, event);
  const std::scoped_lock lock(mutex_);
  shapes_->wait(stream, event);
}

void RecordingDriver::synchronize_event(EventView event) { inner_->synchronize_event(event); }

bool RecordingDriver::has_completed(EventView event) { return inner_->has_completed(event); }

double RecordingDriver::elapsed_ms(EventView start, EventView end) {
  return inner_->elapsed_ms(start, end);
}

void RecordingDriver::prime(StreamView stream, const Launch& launch) {
  inner_->prime(stream, launch);
}

void RecordingDriver::launch(StreamView stream, const Launch& launch) {
  log({CallKind::Launch, stream.device, inner_->is_capturing(stream), launch.name});
  inner_->launch(stream, launch);
  add_to_shape(stream, launch.name);
}

void RecordingDriver::begin_capture(StreamView stream, const CaptureContext& intent) {
  log({CallKind::BeginCapture, stream.device});
  inner_->begin_capture(stream, intent);
  const std::scoped_lock lock(mutex_);
  shapes_->begin(stream);
}

GraphView RecordingDriver::end_capture(StreamView stream) {
  GraphShape shape = end_shape(stream);
  const GraphView graph = inner_->end_capture(stream);
  const std::scoped_lock lock(mutex_);
  graphs_.push_back(std::move(shape));
  return graph;
}

void RecordingDriver::discard_capture(StreamView stream) noexcept {
  end_shape(stream);
  inner_->discard_capture(stream);
}

CaptureState RecordingDriver::capture_state(StreamView stream) {
  return inner_->capture_state(stream);
}

void RecordingDriver::retain_in_capture(StreamView stream, const std::shared_ptr<void>& token) {
  inner_->retain_in_capture(stream, token);
}

void RecordingDriver::launch_graph(StreamView stream, GraphView graph) {
  log({CallKind::LaunchGraph, stream.device});
  inner_->launch_graph(stream, graph);
}

void RecordingDriver::destroy_graph(GraphView graph) noexcept { inner_->destroy_graph(graph); }

}  // namespace draftgraph
