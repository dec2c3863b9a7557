#include "core/for_each.cuh"
#include "rows/elementwise.hpp"

namespace draftgraph::kernels {

template GpuCode for_cells_on_gpu(const Rank&, const ValueCopy&, int, int);
template GpuCode for_cells_on_gpu(const Rank&, const PositionSum&, int, int);
template GpuCode for_cells_on_gpu(const Rank&, const LogitSpread&, int, int);
template GpuCode for_cells_on_gpu(const Rank&, const CovarianceSum&, int, int);
template GpuCode for_each_on_gpu(const Rank&, const CovarianceWeight&, int);

}  // namespace draftgraph::kernels
