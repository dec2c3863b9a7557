#include "core/for_each.cuh"
#include "core/phases.cuh"
#include "rows/packed_pass.hpp"

namespace draftgraph::kernels {

template GpuCode in_phases_on_gpu(const Rank&, const PassPacking&, int);
template GpuCode for_cells_on_gpu(const Rank&, const ScoredRowGather&, int, int);

}  // namespace draftgraph::kernels
