// Keeps a vector for each position in the pages, in layers that hold no K and V. It is then shared,
// cached and moved with them.
#pragma once

#include "core/elements.hpp"
#include "draftgraph/rank.hpp"
#include "rows/cache_spec.hpp"
#include "rows/row_plan.hpp"

namespace draftgraph::kernels {

// How many layers of this shape a vector of `size` takes.
inline int layers_for_states(int size, const KvShape& shape) {
  return ceil_div(size, 2 * shape.token_elements());
}

// `states` is fp32, with the plan's rows. `pages` has only those layers.
void store_states(Recorder& recorder, const CacheGroup& pages, const RowPlan& plan,
                  const Matrix& states);
// Gives each row the state of the position before it, or zeros if there is none.
void recall_previous_states(Recorder& recorder, const CacheGroup& pages, const RowPlan& plan,
                            const Matrix& states);

// ---- Between page_states.cpp and page_states.cu. It is called once for each value.

struct StateMove {
  KvPages kv;
  DType dtype = DType::BF16;
  RowPlaces places;
  Strided<float> states;
  bool stores = false;

  DRAFTGRAPH_PORTABLE void operator()(int row, int column) const {
    const Row place = places.rows[row];
    const int width = kv.shape.token_elements();
    const std::ptrdiff_t key = kv.offset_of(place.run.slot, place.index() - (stores ? 0 : 1));
    const std::ptrdiff_t index = key + column % width;
    const Elements pool{{kv.planes[column / width]}, dtype};
    if (!stores) {
      states.row(row)[column] = key < 0 ? 0 : pool.get(index);
    } else if (key >= 0) {
      pool.set(index, states.row(row)[column]);
    }
  }
};

}  // namespace draftgraph::kernels
