// Our graphs, and recording into the caller's.
#include "bindings/c/rank_handle.hpp"
#include "bindings/c/status.hpp"
#include "draftgraph/capture_context.hpp"
#include "draftgraph/internal/fail.hpp"

using namespace draftgraph;
using namespace draftgraph::c;

struct dg_graph {  // NOLINT(readability-identifier-naming): the C header names it
  std::shared_ptr<dg_rank> rank;
  Graph graph;
};

namespace {

struct OpenAdoption {
  OpenAdoption(dg_rank& its_rank, void* stream)
      : rank(its_rank.shared_from_this()), adoption(*rank->rank(), rank->view(stream)) {}

  std::shared_ptr<dg_rank> rank;
  Adoption adoption;
};

thread_local std::unique_ptr<OpenAdoption> open_adoption;

}  // namespace

dg_status dg_rank_begin_adoption(dg_rank* rank, void* stream) {
  return status_of(
      [&] { open_adoption = std::make_unique<OpenAdoption>(required("rank", rank), stream); });
}

dg_status dg_rank_end_adoption(dg_rank* rank) {
  return status_of([&] {
    if (open_adoption == nullptr || open_adoption->rank.get() != rank) {
      fail(ErrorCode::Misuse, "this thread has begun no adoption for that rank");
    }
    const std::unique_ptr<OpenAdoption> ending = std::move(open_adoption);
    ending->adoption.check();
  });
}

dg_status dg_graph_capture(dg_rank* rank, void* stream, dg_task body, void* context,
                           dg_graph** graph) {
  return status_of([&] {
    required("graph", graph) = nullptr;
    required("body", body);
    CaptureContext intent(*required("rank", rank).rank());
    const auto record = [&] { expect_ok([&] { return body(rank, context); }); };
    *graph = new dg_graph{rank->shared_from_this(), intent.capture(rank->view(stream), record)};
  });
}

dg_status dg_graph_replay(dg_graph* graph, void* stream) {
  return status_of([&] {
    const StreamView view = required("graph", graph).rank->view(stream);
    Recorder(*graph->rank->rank(), view).expect_op("replay");
    graph->graph.replay(view);
  });
}

void dg_graph_destroy(dg_graph* graph) { delete graph; }
