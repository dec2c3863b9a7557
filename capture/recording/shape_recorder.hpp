#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "draftgraph/driver.hpp"
#include "draftgraph/graph_shape.hpp"

namespace draftgraph {

// Follows the calls that succeeded to the shape of each capture. An op is one node here however
// many CUDA makes of it, so shapes are the same on every backend.
class ShapeRecorder {
 public:
  void begin(StreamView stream);
  void add(StreamView stream, const std::string& op);
  void record(StreamView stream, EventView event);
  void wait(StreamView stream, EventView event);
  GraphShape end(StreamView stream);

 private:
  struct Point {
    std::shared_ptr<GraphShape> shape;
    std::set<std::size_t> after;
  };

  // Only those that are in a capture, by handle.
  std::map<void*, Point> streams_;
  std::map<void*, Point> events_;
};

}  // namespace draftgraph
