#include "core/for_each.cuh"
#include "sampling/penalties.hpp"

namespace draftgraph::kernels {

template GpuCode for_cells_on_gpu(const Rank&, const CountClearing&, int, int);
template GpuCode for_cells_on_gpu(const Rank&, const HistoryCounting&, int, int);

}  // namespace draftgraph::kernels
