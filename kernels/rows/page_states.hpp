// Keeps a vector for each position in the pages, in layers that hold no K and V. It is then shared,
// cached and moved with them.
#pragma once

#include "core/elements.hpp"
#include "rows/cache_spec.hpp"

namespace draftgraph::kernels {

struct PageStates {
  PagedKv kv;
  DType dtype = DType::BF16;
  int first_layer = 0;

  // How many layers a vector of `size` takes.
  static int layers_for(int size, const KvShape& shape) {
    return ceil_div(size, 2 * static_cast<int>(shape.token_elements()));
  }
};

// `states` is fp32, with the layout's rows.
void store_states(Recorder& recorder, const PageStates& pages, const RowLayout& layout,
                  const Matrix& states);
// Gives each row the state of the position before it, or zeros if there is none.
void recall_previous_states(Recorder& recorder, const PageStates& pages, const RowLayout& layout,
                            const Matrix& states);

// ---- Between page_states.cpp and page_states.cu. It is called once for each value.

struct StateMove {
  KvPages kv;
  DType dtype = DType::BF16;
  int first_layer = 0;
  RowPlaces places;
  Strided<float> states;
  bool stores = false;

  DRAFTGRAPH_PORTABLE void operator()(int row, int column) const {
    const Span place = places.at(row);
    const auto width = static_cast<int>(kv.shape.token_elements());
    const int page = column / width;  // K's, V's, K's, ...
    const std::ptrdiff_t key =
        kv.key_offset(place.slot, place.start - (stores ? 0 : 1), first_layer + page / 2, 0);
    const std::ptrdiff_t index = key + page % 2 * kv.shape.page_elements() + column % width;
    const Elements pool{{kv.pool}, dtype};
    if (!stores) {
      states.row(row)[column] = key < 0 ? 0 : pool.get(index);
    } else if (key >= 0) {
      pool.set(index, states.row(row)[column]);
    }
  }
};

}  // namespace draftgraph::kernels
