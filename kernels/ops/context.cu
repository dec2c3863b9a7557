#include "device/for_each.cuh"
#include "ops/context.hpp"

namespace draftgraph::kernels {

template GpuCode in_phases_on_gpu(const Rank&, const RowAdmission&, int);
template GpuCode in_phases_on_gpu(const Rank&, const BlockOpening&, int);

}  // namespace draftgraph::kernels
