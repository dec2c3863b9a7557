#include "core/for_each.cuh"
#include "core/phases.cuh"
#include "rows/row_admission.hpp"

namespace draftgraph::kernels {

template GpuCode in_phases_on_gpu(const Rank&, const RowAdmission&, int);
template GpuCode for_each_on_gpu(const Rank&, const RowRevocation&, int);

}  // namespace draftgraph::kernels
