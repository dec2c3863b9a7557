// One block on each SM runs all the stages, with a grid barrier between them. Its shared memory is
// a ring that one warp keeps filling with weights, straight through the barriers: on an H100 the
// rings hold 9 us of the bus's work. When they are full, a second warp goes on into L2. A third
// adds each slot's input once the barrier has opened, and eight more do the arithmetic.
//
// Two things are easy to lose. What one layer executes must stay under about 6,000 instructions, or
// fetching them queues behind the weights. And everything must inline, or ptxas serialises wgmma,
// which it reports as C7510.
//
// The code for a kind of stage is a type with these members:
//   using Arguments = ...;
//   static constexpr StageKind kKind;
//   static void load(const Arguments&, const StageMaps&, Loader&);  // by each loading warp
//   template <typename T>
//   static void run(const Arguments&, const GridSync&, Ring&);      // by the math warps
#pragma once

#include "core/gpu_code.cuh"
#include "pipeline/program.cuh"
#include "pipeline/stage_gate.cuh"

namespace draftgraph::kernels {

// Calls visit(index, arguments). Arguments are cold, and each miss would cost a trip to memory, so
// a warp fetches the next stage's while it works.
template <typename Visit>
__device__ __forceinline__ void for_each_stage(const Program& program, uint4* mine,
                                               const Visit& visit) {
  constexpr int kChunks = sizeof(StageArguments) / sizeof(uint4);
  static_assert(kChunks <= kWarpSize);
  const int chunk = min(lane_index(), kChunks - 1);
  const auto fetch = [&](int index) {
    return load_generic(
        reinterpret_cast<const uint4*>(&program.arguments[min(index, program.stages - 1)]) + chunk);
  };
  uint4 next = fetch(0);
#pragma unroll 1
  for (int index = 0; index < program.stages; ++index) {
    __syncwarp();
    if (lane_index() < kChunks) mine[chunk] = next;
    __syncwarp();
    next = fetch(index + 1);
    visit(index, *reinterpret_cast<const StageArguments*>(mine));
  }
}

// Gives a stage to the code of its kind. As lambdas, these would be too large to be inlined.
template <typename First, typename... Rest>
struct StageSwitch {
  __device__ static const auto& unpack(const StageArguments& packed) {
    return *reinterpret_cast<const First::Arguments*>(&packed);
  }

  __device__ __forceinline__ static void load(const StageArguments& packed, const StageMaps& maps,
                                              Loader& loader) {
    if constexpr (sizeof...(Rest) > 0) {
      if (packed.kind != First::kKind) return StageSwitch<Rest...>::load(packed, maps, loader);
    }
    First::load(unpack(packed), maps, loader);
  }

  template <typename T>
  __device__ __forceinline__ static void run(const StageArguments& packed, const GridSync& sync,
                                             Ring& ring) {
    if constexpr (sizeof...(Rest) > 0) {
      if (packed.kind != First::kKind)
        return StageSwitch<Rest...>::template run<T>(packed, sync, ring);
    }
    First::template run<T>(unpack(packed), sync, ring);
  }
};

template <typename Switch>
struct LoadStage {
  const Program& program;
  Loader& loader;

  __device__ void prefetch_maps(int index) const {
    for (const TensorMap& map : program.maps[index]) prefetch_map(map);
  }
  __device__ __forceinline__ void operator()(int index, const StageArguments& packed) const {
    if (index + 1 < program.stages) prefetch_maps(index + 1);
    Switch::load(packed, program.maps[index], loader);
  }
};

template <typename T, typename Switch>
struct RunStage {
  const GridSync& sync;
  Ring& ring;

  __device__ __forceinline__ void operator()(int /*index*/, const StageArguments& packed) const {
    wait_for_previous_launch();
    Switch::template run<T>(packed, sync, ring);
    MathGate::arrive();
  }
};

template <typename T, typename... Kinds>
__global__ void __launch_bounds__(kPipelineWarps* kWarpSize, 1)
    pipeline_kernel(const __grid_constant__ Program program) {
  extern __shared__ __align__(1024) char slots[];
  __shared__ RingBarriers barriers;
  __shared__ uint4 argument_copies[kPipelineWarps][sizeof(StageArguments) / sizeof(uint4)];
  if (thread_index() < program.ring.slots) barriers.initialise(thread_index());
  __syncthreads();
  Ring ring(program.ring, slots, barriers);
  const int warp = uniform_warp_index();
  if (warp == kPrefetcher && program.ring.prefetch_cycles == 0) return;
  if (warp < kMathWarps) {
    return for_each_stage(program, argument_copies[warp],
                          RunStage<T, StageSwitch<Kinds...>>{program.sync, ring});
  }
  Loader loader{warp, ring, {program.sync, program.stages}};
  const LoadStage<StageSwitch<Kinds...>> load{program, loader};
  load.prefetch_maps(0);
  for_each_stage(program, argument_copies[warp], load);
  if (warp == kLateLoader) loader.end_stage();  // which leaves the barrier zero
}

// A FusedKernel's code.
template <typename... Kinds>
GpuCode fused_code(const Rank& rank, const std::vector<Stage>& stages, const GridSync& sync) {
  return for_element(stages.front().dtype, [&](auto element) {
    return program_code(rank, pipeline_kernel<decltype(element), Kinds...>, stages, sync);
  });
}

}  // namespace draftgraph::kernels
