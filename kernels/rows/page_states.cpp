#include "rows/page_states.hpp"

#include "core/for_each.hpp"

namespace draftgraph::kernels {
namespace {

void move_states(Recorder& recorder, const PageStates& pages, const RowLayout& layout,
                 const Matrix& states, bool stores) {
  Launch launch{.name = stores ? "store_states" : "recall_states"};
  const auto written_if = [](bool is) { return is ? AccessMode::Write : AccessMode::Read; };
  const StateMove move{KvPages::declare(launch, pages.kv, written_if(stores)),
                       Elements::checked(launch, pages.dtype),
                       pages.first_layer,
                       RowPlaces::declare(launch, layout),
                       {launch.declare<float>(states.buffer, written_if(!stores)), states.stride},
                       stores};
  launch_for_cells(recorder, launch, move, states.rows, states.columns);
}

}  // namespace

void store_states(Recorder& recorder, const PageStates& pages, const RowLayout& layout,
                  const Matrix& states) {
  move_states(recorder, pages, layout, states, true);
}

void recall_previous_states(Recorder& recorder, const PageStates& pages, const RowLayout& layout,
                            const Matrix& states) {
  move_states(recorder, pages, layout, states, false);
}

}  // namespace draftgraph::kernels
