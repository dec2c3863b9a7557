// The grid barrier between a pipeline's stages. The math warps pass it in two halves, so that what
// does not depend on it can go in between, and the late loader speaks to the other blocks for them.
#pragma once

#include <utility>

#include "exchange/grid_sync.cuh"
#include "pipeline/ring.cuh"

namespace draftgraph::kernels {

enum NamedBarrier : std::uint8_t { kStageDone = 1, kStageMayStart, kMathOnly };
inline constexpr int kGateThreads = kMathThreads + kWarpSize;

// For whatever stage the math warps are in.
inline constexpr int kMathScratchFloats = 128;
__device__ inline float4* math_scratch() {
  __shared__ float4 words[kMathScratchFloats / 4];
  return words;
}

struct MathGate {
  __device__ static void arrive() { pass<kGateThreads>(kStageDone); }
  __device__ static void wait() { meet<kGateThreads>(kStageMayStart); }
};

// The three loading warps share their code, which keeps a layer's within the instruction cache.
struct Loader {
  int role;
  Ring& ring;
  GridBarrier grid;
  bool has_begun = false;

  // Comes between a stage's lookups, which overlap the stage before, and its loads.
  __device__ void begin_stage() {
    if (role != kLateLoader) return;
    if (std::exchange(has_begun, true)) end_stage();
    if (lane_index() == 0) grid.wait();
    __syncwarp();
    pass<kGateThreads>(kStageMayStart);
    fence_global_for_copies();
  }
  __device__ void end_stage() {
    meet<kGateThreads>(kStageDone);
    if (lane_index() == 0) grid.arrive();
    __syncwarp();
  }
};

}  // namespace draftgraph::kernels
