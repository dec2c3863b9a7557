#include "core/for_each.cuh"
#include "rows/ragged.hpp"

namespace draftgraph::kernels {

template GpuCode in_phases_on_gpu(const Rank&, const RowAllotment&, int);

}  // namespace draftgraph::kernels
