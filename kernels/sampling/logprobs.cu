#include "sampling/logprobs.hpp"
#include "sampling/row_reduction.cuh"

namespace draftgraph::kernels {

template GpuCode reduce_rows_on_gpu(const Rank&, const LogprobSearch&, const ReductionPlan&);
template GpuCode for_each_on_gpu(const Rank&, const SummaryMerge<LogprobSearch>&, int);

}  // namespace draftgraph::kernels
