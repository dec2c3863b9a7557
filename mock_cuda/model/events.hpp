#pragma once

#include "model/objects.hpp"

namespace draftgraph::mock {

class Model;

class Events {
 public:
  explicit Events(Model& model) : model_(model) {}

  Handle create(int device, bool timed);
  void destroy(Handle event) { events_.take(event); }
  void destroy_all_on(int device);

  // In a capture, an external record or wait becomes a node rather than an edge.
  void record(Call& call, Handle event, Handle stream, bool external = false);
  void wait(Call& call, Handle stream, Handle event, bool external = false);
  WorkPtr record_node(Call& call, Handle event);
  WorkPtr wait_node(Call& call, Handle event);

  void synchronize(Call& call, Handle event);
  bool query(Call& call, Handle event);
  // Real time on this CPU. Empty until both have been reached.
  std::optional<double> elapsed_ms(Call& call, Handle start, Handle end);
  std::size_t count() const { return events_.size(); }

 private:
  std::vector<MarkPtr> marks_to_wait_for(Call& call, const Event& event);

  Model& model_;
  Registry<Event> events_{2, Status::InvalidHandle};
  int count_ = 0;
};

}  // namespace draftgraph::mock
