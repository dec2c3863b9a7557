#include "attention/attention_plan.hpp"
#include "core/phases.cuh"

namespace draftgraph::kernels {

template GpuCode in_phases_on_gpu(const Rank&, const PassPlanners&, int);

}  // namespace draftgraph::kernels
