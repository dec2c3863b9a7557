// What CUDA's handles stand for.
#pragma once

#include "core/registry.hpp"
#include "draftgraph/internal/fail.hpp"
#include "execution/lane.hpp"

namespace draftgraph::mock {

struct Capture;

// A point in a capture: the nodes that whatever comes next depends on.
struct CapturePoint {
  std::shared_ptr<Capture> capture;  // null outside one
  std::vector<std::size_t> after;
};

struct Stream {
  LanePtr lane;
  bool blocking = false;  // it takes turns with the legacy stream
  int priority = 0;
  CapturePoint position;
  std::vector<LanePtr> branches;
  const CallSite* unpolled_collective = nullptr;  // NCCL may not have enqueued it yet

  int device() const { return lane->name.device; }
  bool is_legacy() const { return lane->name.number == StreamName::kLegacy; }
  std::string name() const { return lane->name.text(); }
};

using StreamPtr = std::shared_ptr<Stream>;

struct Event {
  int number = 0;
  int device = 0;
  bool timed = true;
  const CallSite* recorded_at = nullptr;  // null until it is recorded
  MarkPtr mark;                           // if that was outside a capture
  CapturePoint position;                  // if it was inside one

  std::string name() const { return concat("event ", number); }
};

struct Graph {
  struct Node {
    WorkPtr work;
    std::vector<std::size_t> after;
    Handle handle = nullptr;  // made when the program first asks for it
  };

  int device = 0;
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<void>> retained;  // user objects
  Handle handle = nullptr;
  const CallSite* captured_at = nullptr;  // null if it was built node by node
  bool in_capture = false;
  std::weak_ptr<void> instance;  // a graph that allocates can have only one
};

using GraphPtr = std::shared_ptr<Graph>;

struct Capture {
  struct Member {
    Stream* stream = nullptr;  // null once destroyed
    std::string history;       // its name, and how it came to be in the capture
    const CallSite* joined_at = nullptr;
    std::optional<std::size_t> last_node;
  };

  std::uint64_t id = 0;
  int thread = 0;
  CaptureMode mode = CaptureMode::Global;
  GraphPtr graph;  // null once the capture has ended
  bool invalidated = false;
  std::vector<Member> members;  // the origin first
  std::map<const Stream*, std::size_t> member_of;

  bool is_active() const { return graph && !invalidated; }
};

}  // namespace draftgraph::mock
