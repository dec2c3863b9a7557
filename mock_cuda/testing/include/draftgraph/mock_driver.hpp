// A GoogleMock double of the driver.
#pragma once

#include <gmock/gmock.h>

#include <memory>

#include "draftgraph/capture_context.hpp"
#include "draftgraph/driver.hpp"
#include "draftgraph/launch.hpp"

namespace draftgraph {

class MockDriver : public Driver {
 public:
  // NOLINTBEGIN(bugprone-exception-escape): a test may give any mocked call an action that throws
  MOCK_METHOD(int, device_count, (), (override));
  MOCK_METHOD(DeviceInfo, device_info, (int device), (override));
  MOCK_METHOD(std::shared_ptr<Turns>, take_turns, (int threads), (override));
  MOCK_METHOD(std::shared_ptr<Collectives>, make_collectives, (const CollectiveSetup& setup),
              (override));
  MOCK_METHOD(void*, allocate, (int device, MemoryKind kind, std::size_t bytes), (override));
  MOCK_METHOD(void, free, (int device, MemoryKind kind, void* address), (noexcept, override));
  MOCK_METHOD(void*, reserve, (int device, std::size_t bytes), (override));
  MOCK_METHOD(void, unreserve, (int device, void* address, std::size_t bytes),
              (noexcept, override));
  MOCK_METHOD(void, map, (int device, void* address, std::size_t bytes), (override));
  MOCK_METHOD(void, unmap, (int device, void* address, std::size_t bytes), (noexcept, override));
  MOCK_METHOD(void, register_host, (int device, void* address, std::size_t bytes), (override));
  MOCK_METHOD(void, unregister_host, (int device, void* address), (noexcept, override));
  MOCK_METHOD(bool, is_page_locked, (int device, const void* address), (override));
  MOCK_METHOD(bool, is_integrated, (int device), (override));
  MOCK_METHOD(void, copy, (StreamView stream, void* to, const void* from, std::size_t bytes),
              (override));
  MOCK_METHOD(void, zero, (StreamView stream, void* address, std::size_t bytes), (override));
  MOCK_METHOD(void, map_peer, (int device, int peer), (override));
  MOCK_METHOD(bool, can_map_peer, (int device, int peer), (override));
  MOCK_METHOD(std::string, export_memory, (int device, const void* address), (override));
  MOCK_METHOD(std::shared_ptr<void>, import_memory, (int device, const std::string& handle),
              (override));
  MOCK_METHOD(std::size_t, available_memory, (int device), (override));
  MOCK_METHOD(StreamView, create_stream, (int device), (override));
  MOCK_METHOD(void, destroy_stream, (StreamView stream), (noexcept, override));
  MOCK_METHOD(void, synchronize, (StreamView stream), (override));
  MOCK_METHOD(void, synchronize_device, (int device), (noexcept, override));
  MOCK_METHOD(EventView, create_event, (int device), (override));
  MOCK_METHOD(void, destroy_event, (EventView event), (noexcept, override));
  MOCK_METHOD(void, record_event, (StreamView stream, EventView event), (override));
  MOCK_METHOD(void, wait_event, (StreamView stream, EventView event), (override));
  MOCK_METHOD(void, synchronize_event, (EventView event), (override));
  MOCK_METHOD(bool, has_completed, (EventView event), (override));
  MOCK_METHOD(double, elapsed_ms, (EventView start, EventView end), (override));
  MOCK_METHOD(void, prime, (StreamView stream, const Launch& launch), (override));
  MOCK_METHOD(void, launch, (StreamView stream, const Launch& launch), (override));
  MOCK_METHOD(void, begin_capture, (StreamView stream, const CaptureContext& intent), (override));
  MOCK_METHOD(GraphView, end_capture, (StreamView stream), (override));
  MOCK_METHOD(void, discard_capture, (StreamView stream), (noexcept, override));
  MOCK_METHOD(CaptureState, capture_state, (StreamView stream), (override));
  MOCK_METHOD(void, retain_in_capture, (StreamView stream, const std::shared_ptr<void>& token),
              (override));
  MOCK_METHOD(void, launch_graph, (StreamView stream, GraphView graph), (override));
  MOCK_METHOD(void, destroy_graph, (GraphView graph), (noexcept, override));

  // NOLINTEND(bugprone-exception-escape)

  // Sends every call that has no action of its own to `real`. As a template it is compiled only
  // where it is used, which takes seconds.
  template <typename = void>
  void delegate_to(const std::shared_ptr<Driver>& real) {
    const auto forward = [&](auto method) {
      return [real, method](auto&&... arguments) { return (*real.*method)(arguments...); };
    };
    ON_CALL(*this, device_count).WillByDefault(forward(&Driver::device_count));
    ON_CALL(*this, device_info).WillByDefault(forward(&Driver::device_info));
    ON_CALL(*this, take_turns).WillByDefault(forward(&Driver::take_turns));
    ON_CALL(*this, allocate).WillByDefault(forward(&Driver::allocate));
    ON_CALL(*this, free).WillByDefault(forward(&Driver::free));
    ON_CALL(*this, reserve).WillByDefault(forward(&Driver::reserve));
    ON_CALL(*this, unreserve).WillByDefault(forward(&Driver::unreserve));
    ON_CALL(*this, map).WillByDefault(forward(&Driver::map));
    ON_CALL(*this, unmap).WillByDefault(forward(&Driver::unmap));
    ON_CALL(*this, register_host).WillByDefault(forward(&Driver::register_host));
    ON_CALL(*this, unregister_host).WillByDefault(forward(&Driver::unregister_host));
    ON_CALL(*this, is_page_locked).WillByDefault(forward(&Driver::is_page_locked));
    ON_CALL(*this, is_integrated).WillByDefault(forward(&Driver::is_integrated));
    ON_CALL(*this, copy).WillByDefault(forward(&Driver::copy));
    ON_CALL(*this, zero).WillByDefault(forward(&Driver::zero));
    ON_CALL(*this, map_peer).WillByDefault(forward(&Driver::map_peer));
    ON_CALL(*this, available_memory).WillByDefault(forward(&Driver::available_memory));
    ON_CALL(*this, create_stream).WillByDefault(forward(&Driver::create_stream));
    ON_CALL(*this, destroy_stream).WillByDefault(forward(&Driver::destroy_stream));
    ON_CALL(*this, synchronize).WillByDefault(forward(&Driver::synchronize));
    ON_CALL(*this, synchronize_device).WillByDefault(forward(&Driver::synchronize_device));
    ON_CALL(*this, create_event).WillByDefault(forward(&Driver::create_event));
    ON_CALL(*this, destroy_event).WillByDefault(forward(&Driver::destroy_event));
    ON_CALL(*this, record_event).WillByDefault(forward(&Driver::record_event));
    ON_CALL(*this, wait_event).WillByDefault(forward(&Driver::wait_event));
    ON_CALL(*this, synchronize_event).WillByDefault(forward(&Driver::synchronize_event));
    ON_CALL(*this, elapsed_ms).WillByDefault(forward(&Driver::elapsed_ms));
    ON_CALL(*this, prime).WillByDefault(forward(&Driver::prime));
    ON_CALL(*this, launch).WillByDefault(forward(&Driver::launch));
    ON_CALL(*this, begin_capture).WillByDefault(forward(&Driver::begin_capture));
    ON_CALL(*this, end_capture).WillByDefault(forward(&Driver::end_capture));
    ON_CALL(*this, discard_capture).WillByDefault(forward(&Driver::discard_capture));
    ON_CALL(*this, capture_state).WillByDefault(forward(&Driver::capture_state));
    ON_CALL(*this, retain_in_capture).WillByDefault(forward(&Driver::retain_in_capture));
    ON_CALL(*this, make_collectives).WillByDefault(forward(&Driver::make_collectives));
    ON_CALL(*this, can_map_peer).WillByDefault(forward(&Driver::can_map_peer));
    ON_CALL(*this, export_memory).WillByDefault(forward(&Driver::export_memory));
    ON_CALL(*this, import_memory).WillByDefault(forward(&Driver::import_memory));
    ON_CALL(*this, has_completed).WillByDefault(forward(&Driver::has_completed));
    ON_CALL(*this, launch_graph).WillByDefault(forward(&Driver::launch_graph));
    ON_CALL(*this, destroy_graph).WillByDefault(forward(&Driver::destroy_graph));
  }
};

}  // namespace draftgraph
