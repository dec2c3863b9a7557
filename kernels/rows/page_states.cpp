#include "rows/page_states.hpp"

#include "core/for_each.hpp"

namespace draftgraph::kernels {
namespace {

void move_states(Recorder& recorder, const CacheGroup& pages, const RowPlan& plan,
                 const Matrix& states, bool stores) {
  Launch launch{.name = stores ? "store_states" : "recall_states"};
  const auto written_if = [](bool is) { return is ? AccessMode::Write : AccessMode::Read; };
  const StateMove move{KvPages::declare(launch, pages, written_if(stores)),
                       Elements::checked(launch, pages.dtype()),
                       RowPlaces::declare(launch, plan),
                       {launch.declare<float>(states.buffer, written_if(!stores)), states.stride},
                       stores};
  launch_for_cells(recorder, launch, move, states.rows, states.columns);
}

}  // namespace

void store_states(Recorder& recorder, const CacheGroup& pages, const RowPlan& plan,
                  const Matrix& states) {
  move_states(recorder, pages, plan, states, true);
}

void recall_previous_states(Recorder& recorder, const CacheGroup& pages, const RowPlan& plan,
                            const Matrix& states) {
  move_states(recorder, pages, plan, states, false);
}

}  // namespace draftgraph::kernels
