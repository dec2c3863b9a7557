#include "core/for_each.cuh"
#include "doctor/churn.hpp"

namespace draftgraph::kernels {

template GpuCode for_each_on_gpu(const Rank&, const doctor::Churn&, int);

}  // namespace draftgraph::kernels
