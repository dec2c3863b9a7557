// Owners of streams, events and graphs. Copies share the handle.
#pragma once

#include <memory>
#include <string>

#include "draftgraph/buffer.hpp"
#include "draftgraph/driver.hpp"
#include "draftgraph/export.hpp"

namespace draftgraph {

struct EventState;
struct GraphContents;

class DRAFTGRAPH_API Stream {
 public:
  Stream(const std::shared_ptr<Driver>& driver, int device);
  StreamView view() const noexcept { return *view_; }

 private:
  std::shared_ptr<const StreamView> view_;
};

class DRAFTGRAPH_API Event {
 public:
  // Errors call it by `name`, if it has one.
  Event(const std::shared_ptr<Driver>& driver, int device, const std::string& name = {});
  EventView view() const noexcept { return *view_; }

 private:
  friend class Recorder;
  std::shared_ptr<EventState> state_;
  std::shared_ptr<const EventView> view_;
};

// A captured graph. It keeps alive every buffer and communicator that its launches declared.
// Wait for its last replay before dropping it.
class DRAFTGRAPH_API Graph {
 public:
  GraphView view() const noexcept { return *view_; }
  // Unlike GraphCache::replay(), it does not ask what the other ranks are launching.
  void replay(StreamView stream) const;

 private:
  friend class CaptureContext;
  friend class GraphCache;
  Graph(const std::shared_ptr<Driver>& driver, GraphView graph, GraphContents contents);

  std::shared_ptr<Driver> driver_;
  std::shared_ptr<const GraphContents> contents_;
  std::shared_ptr<const GraphView> view_;  // last, so that the graph goes before what it holds
};

}  // namespace draftgraph
