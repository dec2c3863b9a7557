// The shim: the one door to a device. It has no current device and no default stream.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "draftgraph/error.hpp"
#include "draftgraph/export.hpp"

namespace draftgraph {

class CaptureContext;
class Collectives;
class MemoryLedger;
class Turns;
struct CollectiveSetup;
struct Launch;

// Views own nothing; see handles.hpp for the owners. On CUDA, `handle` is the runtime's own.
struct StreamView {
  int device = -1;
  void* handle = nullptr;
};

struct EventView {
  int device = -1;
  void* handle = nullptr;
};

// An instantiated graph.
struct GraphView {
  int device = -1;
  void* handle = nullptr;
};

enum class MemoryKind : std::uint8_t {
  Device,
  Pinned,    // host memory that every device reads and writes at the same address
  Pageable,  // ordinary host memory, which only copies reach; it does not come from a driver
};

struct DeviceInfo {
  std::string name;
  bool is_virtual = false;
  bool holds_data = true;      // false in plan_memory(), where nothing need be filled or read back
  int compute_capability = 0;  // 90 for sm_90
  int sm_count = 0;
  int shared_memory_per_block = 0;
  int work_queues = 8;  // streams past this many share a queue, and so can hold each other up
  std::string uuid;     // the same in every process, whatever number the card has there
  std::size_t map_unit = 4096;  // what reserve() and map() take multiples of
};

struct CaptureState {
  std::uint64_t id = 0;       // zero outside a capture; forks share their origin's
  std::uintptr_t newest = 0;  // changes whenever the stream is given work
  bool invalidated = false;
};

class DRAFTGRAPH_API MemoryDriver {
 public:
  virtual ~MemoryDriver() = default;
  virtual void* allocate(int device, MemoryKind kind, std::size_t bytes) = 0;
  // Waits for the device's queued work first.
  virtual void free(int device, MemoryKind kind, void* address) noexcept = 0;
  // Addresses with no memory behind them, until map(). Peers cannot reach them.
  virtual void* reserve(int device, std::size_t bytes) = 0;
  virtual void unreserve(int device, void* address, std::size_t bytes) noexcept = 0;
  // Both take a whole reservation. Unmapping does not wait for the work that uses it.
  virtual void map(int device, void* address, std::size_t bytes) = 0;
  virtual void unmap(int device, void* address, std::size_t bytes) noexcept = 0;
  // Makes the program's own memory pinned. Unregistering waits for the device's queued work first.
  virtual void register_host(int device, void* address, std::size_t bytes) = 0;
  virtual void unregister_host(int device, void* address) noexcept = 0;
  virtual bool is_page_locked(int device, const void* address) = 0;
  // Whether the device shares the host's memory.
  virtual bool is_integrated(int device) = 0;
  virtual void copy(StreamView stream, void* to, const void* from, std::size_t bytes) = 0;
  virtual void zero(StreamView stream, void* address, std::size_t bytes) = 0;
  // Lets kernels on `device` reach `peer`'s memory. Repeating it is harmless.
  virtual void map_peer(int device, int peer) = 0;
  virtual bool can_map_peer(int device, int peer) = 0;
  // A handle by which another process on this machine can reach device memory.
  virtual std::string export_memory(int device, const void* address) = 0;
  // Maps that memory for kernels on `device`, until the result is released.
  virtual std::shared_ptr<void> import_memory(int device, const std::string& handle) = 0;
  // Of the whole device, so other processes change it too.
  virtual std::size_t available_memory(int device) = 0;
};

class DRAFTGRAPH_API StreamDriver {
 public:
  virtual ~StreamDriver() = default;
  virtual StreamView create_stream(int device) = 0;
  virtual void destroy_stream(StreamView stream) noexcept = 0;
  virtual void synchronize(StreamView stream) = 0;
  // Waits for the device's queued work, as a free does, without breaking other threads' captures.
  // On CUDA that is promised only for work that went through this driver. A failure shows in the
  // next call.
  virtual void synchronize_device(int device) noexcept = 0;
  virtual EventView create_event(int device) = 0;
  virtual void destroy_event(EventView event) noexcept = 0;
  virtual void record_event(StreamView stream, EventView event) = 0;
  virtual void wait_event(StreamView stream, EventView event) = 0;
  // Holds the host until the event has completed, whatever its stream has been given since.
  virtual void synchronize_event(EventView event) = 0;
  virtual bool has_completed(EventView event) = 0;
  // Both events must have completed.
  virtual double elapsed_ms(EventView start, EventView end) = 0;
};

class DRAFTGRAPH_API LaunchDriver {
 public:
  virtual ~LaunchDriver() = default;
  // Loads whatever the launch's first run would load.
  virtual void prime(StreamView stream, const Launch& launch) = 0;
  virtual void launch(StreamView stream, const Launch& launch) = 0;
  // Ends a run of eager launches, so that synchronize_device() covers them. A mark after each one
  // would keep consecutive kernels from overlapping.
  virtual void mark_launches(StreamView /*stream*/) noexcept {}
};

class DRAFTGRAPH_API GraphDriver {
 public:
  virtual ~GraphDriver() = default;
  // Thread-local mode. The intent is proof that the caller declared which ranks it is capturing.
  virtual void begin_capture(StreamView stream, const CaptureContext& intent) = 0;
  virtual GraphView end_capture(StreamView stream) = 0;
  // Ends the stream's capture, if it has one, and drops what was recorded.
  virtual void discard_capture(StreamView stream) noexcept = 0;
  virtual CaptureState capture_state(StreamView stream) = 0;
  bool is_capturing(StreamView stream) { return capture_state(stream).id != 0; }
  // The graph being captured, and every instance of it, holds `token`. It may be released on any
  // thread, where no driver call is allowed.
  virtual void retain_in_capture(StreamView stream, const std::shared_ptr<void>& token) = 0;
  virtual void launch_graph(StreamView stream, GraphView graph) = 0;
  virtual void destroy_graph(GraphView graph) noexcept = 0;
};

// Thread-safe, and below the capture rules: it checks no intent. Obtain one from make_cuda_driver()
// or make_cpu_driver(), or mock it; methods will be added, so do not implement it yourself.
class DRAFTGRAPH_API Driver : public MemoryDriver,
                              public StreamDriver,
                              public LaunchDriver,
                              public GraphDriver {
 public:
  Driver();

  virtual int device_count() = 0;
  virtual DeviceInfo device_info(int device) = 0;
  // For RankGroup, which is about to run this many threads. Null lets them run at once.
  virtual std::shared_ptr<Turns> take_turns(int threads) = 0;
  // For Communicator: one rank's end, not yet joined to the others.
  virtual std::shared_ptr<Collectives> make_collectives(const CollectiveSetup& setup) = 0;

 private:
  friend class MemoryLedger;
  friend bool is_inherited(const Driver& driver) noexcept;
  std::shared_ptr<MemoryLedger> ledger_;
  int process_;
};

}  // namespace draftgraph
