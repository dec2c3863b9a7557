#include "core/for_each.cuh"
#include "rows/bookkeeping.hpp"

namespace draftgraph::kernels {

template GpuCode for_each_on_gpu(const Rank&, const BlockLayout&, int);
template GpuCode for_each_on_gpu(const Rank&, const StepLayout&, int);
template GpuCode for_each_on_gpu(const Rank&, const SequenceGather&, int);
template GpuCode for_each_on_gpu(const Rank&, const RoundCommit&, int);

}  // namespace draftgraph::kernels
