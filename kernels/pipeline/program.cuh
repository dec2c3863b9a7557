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

// Why no GPU can run these stages, or nothing.
std::string find_refusal(const std::vector<Stage>& stages);
// All but its ring.
Program make_program(const std::vector<Stage>& stages, const GridSync& sync, bool has_tma);

GpuCode program_code(const Rank& rank, void (*kernel)(Program), const std::vector<Stage>& stages,
                     const GridSync& sync);

}  // namespace draftgraph::kernels
