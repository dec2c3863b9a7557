#include "draftgraph/capture_context.hpp"

#include <utility>

#include "draftgraph/error.hpp"
#include "draftgraph/rank.hpp"
#include "thread_state.hpp"

namespace draftgraph {

CaptureContext::CaptureContext(Rank& rank) : CaptureContext(std::vector<Rank*>{&rank}) {}

CaptureContext::CaptureContext(std::vector<Rank*> ranks) : ranks_(std::move(ranks)) {
  std::vector<int> indices;
  indices.reserve(ranks_.size());
  for (const Rank* rank : ranks_) indices.push_back(rank->index());
  enforce(this_thread_state().rules.declare_intent(std::move(indices)));
}

CaptureContext::~CaptureContext() {
  ThreadState& state = this_thread_state();
  state.rules.clear_intent();
  state.retained.clear();
  for (const auto& release : std::exchange(state.deferred_releases, {})) release();
}

bool CaptureContext::active() noexcept { return this_thread_state().rules.has_intent(); }

std::vector<Graph> CaptureContext::capture(std::span<const StreamView> streams,
                                           const std::function<void()>& body) {
  if (streams.size() != ranks_.size()) {
    fail(ErrorCode::Misuse, "capturing ", ranks_.size(), " ranks takes as many streams, not ",
         streams.size());
  }
  ThreadState& state = this_thread_state();
  if (!state.rules.has_intent()) {
    fail(ErrorCode::Misuse, "a CaptureContext captures only on the thread that made it");
  }
  state.refusal = nullptr;
  std::vector<Graph> graphs;
  std::size_t begun = 0;
  try {
    for (; begun < streams.size(); ++begun) {
      ranks_[begun]->driver()->begin_capture(streams[begun], *this);
    }
    body();
    if (state.refusal) std::rethrow_exception(state.refusal);
    for (std::size_t i = 0; i < streams.size(); ++i) {
      // Checked last, since a refused launch can also name its op.
      enforce(rules::graph_for_rank(ranks_[i]->index(), ranks_[i]->device(), streams[i].device));
      const std::shared_ptr<Driver>& driver = ranks_[i]->driver();
      graphs.push_back(Graph(driver, driver->end_capture(streams[i]),
                             std::exchange(state.retained[ranks_[i]->index()], {})));
    }
  } catch (...) {
    for (std::size_t i = graphs.size(); i < begun; ++i) {
      ranks_[i]->driver()->discard_capture(streams[i]);
    }
    throw;
  }
  return graphs;
}

Graph CaptureContext::capture(StreamView stream, const std::function<void()>& body) {
  return capture(std::span(&stream, 1), body).front();
}

}  // namespace draftgraph
