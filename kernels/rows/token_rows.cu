#include "core/for_each.cuh"
#include "rows/token_rows.hpp"

namespace draftgraph::kernels {

template GpuCode for_each_on_gpu(const Rank&, const BlockLayout&, int);
template GpuCode for_each_on_gpu(const Rank&, const ChainLayout&, int);
template GpuCode for_each_on_gpu(const Rank&, const SequenceGather&, int);

}  // namespace draftgraph::kernels
