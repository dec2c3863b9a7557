// A pipeline's stages as the arguments of one launch.
#pragma once

#include "pipeline/pipeline.hpp"
#include "pipeline/ring.cuh"

namespace draftgraph::kernels {

using StageMaps = TensorMap[2];

struct Program {
  StageMaps maps[kMaxStages];
  StageArguments arguments[kMaxStages];
  int stages = 0;
  RingShape ring;
  GridSync sync;
};

GpuCode program_code(const Rank& rank, void (*kernel)(Program), const std::vector<Stage>& stages,
                     const GridSync& sync);

}  // namespace draftgraph::kernels
