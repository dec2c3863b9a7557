#include "core/for_each.cuh"
#include "sampling/commit.hpp"

namespace draftgraph::kernels {

template GpuCode for_each_on_gpu(const Rank&, const RoundCommit&, int);

}  // namespace draftgraph::kernels
