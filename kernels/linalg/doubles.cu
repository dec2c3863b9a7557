#include "core/for_each.cuh"
#include "linalg/doubles.hpp"

namespace draftgraph::kernels {

template GpuCode for_cells_on_gpu(const Rank&, const DoubleConversion&, int, int);
template GpuCode for_cells_on_gpu(const Rank&, const RowScaling&, int, int);

}  // namespace draftgraph::kernels
