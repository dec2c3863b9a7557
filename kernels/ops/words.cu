#include "device/for_each.cuh"
#include "ops/words.hpp"

namespace draftgraph::kernels {

template GpuCode for_each_on_gpu(const Rank&, const WordScatter&, int);

}  // namespace draftgraph::kernels
