#include "core/for_each.cuh"
#include "core/phases.cuh"
#include "sampling/lookup.hpp"

namespace draftgraph::kernels {

template GpuCode for_each_on_gpu(const Rank&, const TokenStore&, int);
template GpuCode in_phases_on_gpu(const Rank&, const TextSearch&, int);
template GpuCode for_cells_on_gpu(const Rank&, const CertainLogits&, int, int);

}  // namespace draftgraph::kernels
