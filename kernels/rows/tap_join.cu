#include "core/for_each.cuh"
#include "rows/tap_join.hpp"

namespace draftgraph::kernels {

template GpuCode for_cells_on_gpu(const Rank&, const TapRowsJoin&, int, int);

}  // namespace draftgraph::kernels
