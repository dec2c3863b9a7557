#include "core/for_each.cuh"
#include "sampling/markov_cell.hpp"

namespace draftgraph::kernels {

template GpuCode for_cells_on_gpu(const Rank&, const CellInput&, int, int);
template GpuCode for_cells_on_gpu(const Rank&, const CellOutput&, int, int);

}  // namespace draftgraph::kernels
