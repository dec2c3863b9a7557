#include "draftgraph/handles.hpp"

#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"
#include "graphs/thread_state.hpp"
#include "memory/memory_ledger.hpp"

namespace draftgraph {
namespace {

template <typename View, typename Destroy>
std::shared_ptr<const View> own(const std::shared_ptr<Driver>& driver, View view, Destroy destroy) {
  return {new View(view), [=](const View* owned) {
            delete owned;
            release_outside_capture(*driver, [=] { std::invoke(destroy, *driver, view); });
          }};
}

}  // namespace

Stream::Stream(const std::shared_ptr<Driver>& driver, int device)
    : view_(own(driver, driver->create_stream(device), &Driver::destroy_stream)) {}

Event::Event(const std::shared_ptr<Driver>& driver, int device, const std::string& name)
    : state_(std::make_shared<EventState>()),
      view_(own(driver, driver->create_event(device), &Driver::destroy_event)) {
  state_->name = name.empty() ? concat("event ", view_->handle) : concat("event '", name, "'");
}

Graph::Graph(const std::shared_ptr<Driver>& driver, GraphView graph, GraphContents contents)
    : driver_(driver), view_(own(driver, graph, &Driver::destroy_graph)) {
  contents.charge = MemoryLedger::of(*driver).charge(graph.device, Purpose::Graphs,
                                                     contents.summary.graph_bytes());
  contents_ = std::make_shared<const GraphContents>(std::move(contents));
}

void Graph::replay(StreamView stream) const {
  refuse_if_inherited(*driver_);
  refuse_during_capture("replaying a graph");
  if (stream.device != view_->device) {
    enforce(rules::Finding{
        "wrong-device",
        concat("rank ", contents_->rank, ": a graph captured on device ", view_->device,
               " cannot replay on ", rules::name_of(stream), "; use a stream of its own device")});
  }
  contents_->check_usable(stream);
  driver_->launch_graph(stream, *view_);
}

}  // namespace draftgraph
