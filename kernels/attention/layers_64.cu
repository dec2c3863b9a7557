#include "attention/attention_stage.cuh"

namespace draftgraph::kernels {

template GpuCode layers_on_gpu<64>(const Rank&, const std::vector<Stage>&, const GridSync&);

}  // namespace draftgraph::kernels
