#include "core/for_each.cuh"
#include "rows/slots.hpp"

namespace draftgraph::kernels {

template GpuCode for_each_on_gpu(const Rank&, const SlotChange&, int);

}  // namespace draftgraph::kernels
