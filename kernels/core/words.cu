#include "core/for_each.cuh"
#include "core/words.hpp"

namespace draftgraph::kernels {

template GpuCode for_each_on_gpu(const Rank&, const WordScatter&, int);

}  // namespace draftgraph::kernels
