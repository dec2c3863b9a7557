#include "core/for_each.cuh"
#include "core/phases.cuh"
#include "rows/ragged.hpp"

namespace draftgraph::kernels {

template GpuCode for_each_on_gpu(const Rank&, const RowClaims&, int);
template GpuCode for_each_on_gpu(const Rank&, const RaggedLayout&, int);
template GpuCode in_phases_on_gpu(const Rank&, const RowAllotment&, int);

}  // namespace draftgraph::kernels
