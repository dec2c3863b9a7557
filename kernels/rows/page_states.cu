#include "core/for_each.cuh"
#include "rows/page_states.hpp"

namespace draftgraph::kernels {

template GpuCode for_cells_on_gpu(const Rank&, const StateMove&, int, int);

}  // namespace draftgraph::kernels
