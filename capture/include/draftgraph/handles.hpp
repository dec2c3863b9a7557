// Owners of streams, events and graphs. Copies share the handle.
#pragma once

#include <memory>
#include <vector>

#include "draftgraph/buffer.hpp"
#include "draftgraph/driver.hpp"

namespace draftgraph {

class Stream {
 public:
  Stream(const std::shared_ptr<Driver>& driver, int device);
  StreamView view() const noexcept { return *view_; }

 private:
  std::shared_ptr<const StreamView> view_;
};

class Event {
 public:
  Event(const std::shared_ptr<Driver>& driver, int device);
  EventView view() const noexcept { return *view_; }

 private:
  std::shared_ptr<const EventView> view_;
};

// A captured graph. It keeps alive every buffer that its launches declared.
class Graph {
 public:
  GraphView view() const noexcept { return *view_; }
  void replay(StreamView stream) const;

 private:
  friend class CaptureContext;
  Graph(const std::shared_ptr<Driver>& driver, GraphView graph, std::vector<Buffer> retained);

  std::shared_ptr<Driver> driver_;
  std::vector<Buffer> retained_;
  std::shared_ptr<const GraphView> view_;  // last, so that the graph goes before its buffers
};

}  // namespace draftgraph
