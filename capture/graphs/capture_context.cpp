#include "draftgraph/capture_context.hpp"

#include <utility>

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"
#include "draftgraph/rank.hpp"
#include "graphs/adopted_graphs.hpp"
#include "graphs/thread_state.hpp"

namespace draftgraph {
namespace {

// `stream` has begun to capture.
void open_capture(const Rank& rank, StreamView stream, std::uint64_t id) {
  ThreadState& state = this_thread_state();
  state.rules.expect_capture(rank.index(), id);
  state.captures[rank.index()] = {{.rank = rank.index()}, {stream, id}};
}

// Throws unless the capture holds all the work that was meant for it.
void check_whole(const Rank& rank, StreamView stream) {
  const ThreadState& state = this_thread_state();
  if (state.refusal) std::rethrow_exception(state.refusal);
  // Checked last, since a refused launch can also name its op.
  enforce(rules::graph_for_rank(rank.index(), rank.device(), stream));
  enforce(state.captures.at(rank.index()).boundary.end(rank.index()));
}

}  // namespace

CaptureContext::CaptureContext(Rank& rank) : CaptureContext(std::vector<Rank*>{&rank}) {}

CaptureContext::CaptureContext(std::vector<Rank*> ranks) : ranks_(std::move(ranks)) {
  std::vector<int> indices;
  indices.reserve(ranks_.size());
  for (const Rank* rank : ranks_) {
    refuse_if_inherited(*rank->driver());
    indices.push_back(rank->index());
  }
  enforce(this_thread_state().rules.declare_intent(std::move(indices)));
}

CaptureContext::~CaptureContext() {
  ThreadState& state = this_thread_state();
  state.rules.clear_intent();
  state.refusal = nullptr;
  // Graphs that were dropped meanwhile go before whatever else held their communicator.
  for (const auto& release : std::exchange(state.deferred_releases, {})) release();
  state.captures.clear();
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
    for (const StreamView stream : streams) {
      const Rank& rank = *ranks_[begun];
      rank.driver()->begin_capture(stream, *this);
      ++begun;
      open_capture(rank, stream, rank.driver()->capture_state(stream).id);
    }
    body();
    for (std::size_t i = 0; i < streams.size(); ++i) {
      check_whole(*ranks_[i], streams[i]);
      const std::shared_ptr<Driver>& driver = ranks_[i]->driver();
      const GraphView graph = driver->end_capture(streams[i]);
      graphs.push_back(
          Graph(driver, graph, std::move(state.captures[ranks_[i]->index()].contents)));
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

Adoption::Adoption(Rank& rank, StreamView stream)
    : intent_(rank), rank_(rank), stream_(stream), token_(std::make_shared<char>()) {
  enforce(rules::graph_for_rank(rank.index(), rank.device(), stream));
  const CaptureState capture = rank.driver()->capture_state(stream);
  if (capture.id == 0 || capture.invalidated) {
    enforce(rules::Finding{
        "escaped-work",
        concat("rank ", rank.index(), ": expected capture on device ", rank.device(), ", but ",
               rules::name_of(stream), " has no valid capture to adopt; begin one on it first")});
  }
  rank.driver()->retain_in_capture(stream, token_);
  open_capture(rank, stream, capture.id);
}

// The caller's capture is still open, so even what was released meanwhile has to wait for its
// graph.
Adoption::~Adoption() {
  ThreadState& state = this_thread_state();
  hold_for_adopted_graph(rank_, token_, std::move(state.captures[rank_.index()].contents),
                         std::exchange(state.deferred_releases, {}));
}

void Adoption::check() const { check_whole(rank_, stream_); }

void adopt(Rank& rank, StreamView stream, const Step& step) {
  const Adoption adoption(rank, stream);
  Recorder recorder(rank, stream);
  step(recorder);
  adoption.check();
}

}  // namespace draftgraph
