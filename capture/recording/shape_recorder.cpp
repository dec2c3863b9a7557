#include "recording/shape_recorder.hpp"

#include <algorithm>

namespace draftgraph {

void ShapeRecorder::begin(StreamView stream) {
  streams_[stream.handle] = {std::make_shared<GraphShape>(GraphShape{stream.device})};
}

void ShapeRecorder::add(StreamView stream, const std::string& op) {
  if (!streams_.contains(stream.handle)) return;
  auto& [shape, after] = streams_[stream.handle];
  for (const std::size_t before : after) shape->edges.emplace_back(before, shape->ops.size());
  after = {shape->ops.size()};
  shape->ops.push_back(op);
}

void ShapeRecorder::record(StreamView stream, EventView event) {
  events_.erase(event.handle);
  if (streams_.contains(stream.handle)) events_[event.handle] = streams_[stream.handle];
}

void ShapeRecorder::wait(StreamView stream, EventView event) {
  if (!events_.contains(event.handle)) return;
  const auto& [shape, after] = events_[event.handle];
  Point& waiter = streams_[stream.handle];
  waiter.shape = shape;
  waiter.after.insert(after.begin(), after.end());
}

GraphShape ShapeRecorder::end(StreamView stream) {
  if (!streams_.contains(stream.handle)) return {};
  const std::shared_ptr<GraphShape> shape = streams_[stream.handle].shape;
  const auto belongs = [&](const auto& entry) { return entry.second.shape == shape; };
  std::erase_if(streams_, belongs);
  std::erase_if(events_, belongs);
  std::ranges::sort(shape->edges);
  return std::move(*shape);
}

}  // namespace draftgraph
