#include "core/for_each.cuh"
#include "rows/step_staging.hpp"

namespace draftgraph::kernels {

template GpuCode for_cells_on_gpu(const Rank&, const StepStaging&, int, int);

}  // namespace draftgraph::kernels
