// The wide pipeline's kernel. One block on each SM runs all the stages, with a grid barrier between
// them. Two warpgroups do the arithmetic. Of the third, two warps load, and two look up what the
// others will need next.
//
// As in fused_kernel.cuh, a layer's code must stay small, and everything must inline.
#include "attention/wide_attention.cuh"
#include "core/gpu_code.cuh"
#include "gemm/wide_stage.cuh"
#include "pipeline/program.cuh"

namespace draftgraph::kernels {
namespace {

// Between one block's early loads. Half or twice this changes a pass by under 1% on an H200.
constexpr std::uint32_t kPaceCycles = 1400;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Arguments are cold, so each stage's are copied to shared memory during the stage before.
class StageCopies {
 public:
  __device__ static const StageArguments& of(int stage) {
    return *reinterpret_cast<const StageArguments*>(words(stage));
  }
  // By one warp.
  __device__ static void fetch(const Program& program, int stage) {
    for (const TensorMap& map : program.maps[stage]) prefetch_map(map);
    const auto* from = reinterpret_cast<const uint4*>(&program.arguments[stage]);
    if (lane_index() < kChunks) words(stage)[lane_index()] = load_generic(from + lane_index());
    __syncwarp();
  }

 private:
  static constexpr int kChunks = sizeof(StageArguments) / sizeof(uint4);

  __device__ static uint4* words(int stage) {
    __shared__ uint4 both[2][kChunks];
    return both[stage % 2];
  }
};

template <typename Arguments>
__device__ const Arguments& unpack(const StageArguments& packed) {
  return *reinterpret_cast<const Arguments*>(&packed);
}

__device__ StageKind kind_of(const StageArguments& packed) {
  return static_cast<StageKind>(warp_uniform(static_cast<int>(packed.kind)));
}

__device__ __forceinline__ void load_stages(const Program& program, WideWarp warp, int loader) {
#pragma unroll 1
  for (; warp.stage < program.stages; ++warp.stage) {
    const StageArguments& packed = StageCopies::of(warp.stage);
    const TensorMap* maps = program.maps[warp.stage];
    const StageKind kind = kind_of(packed);
    if (kind == StageKind::WideProduct) {
      load_wide_product(unpack<WideProduct>(packed), maps[loader], loader, warp);
    } else if (kind == StageKind::WideAttention128) {
      WideAttention<128>::load(unpack<Attention>(packed), maps[0], loader, warp);
    } else {
      WideAttention<64>::load(unpack<Attention>(packed), maps[0], loader, warp);
    }
    WideWarp::leave_ring();
  }
}

__device__ __forceinline__ void take_notes(const Program& program, WideWarp warp) {
#pragma unroll 1
  for (; warp.stage < program.stages; ++warp.stage) {
    warp.await_stage();
    if (uniform_warp_index() == kFirstNoteTaker && warp.stage + 1 < program.stages)
      StageCopies::fetch(program, warp.stage + 1);
    const StageArguments& packed = StageCopies::of(warp.stage);
    if (kind_of(packed) == StageKind::WideProduct)
      take_wide_notes(unpack<WideProduct>(packed), warp);
    WideWarp::leave_ring();
  }
}

template <typename T>
__device__ __forceinline__ void run_stages(const Program& program, WideMathWarp warp) {
  wait_for_previous_launch();
#pragma unroll 1
  for (; warp.stage < program.stages; ++warp.stage) {
    const StageArguments& packed = StageCopies::of(warp.stage);
    const StageKind kind = kind_of(packed);
    if (kind == StageKind::WideProduct) {
      WideProductStage<T>(unpack<WideProduct>(packed), warp).run();
    } else if (kind == StageKind::WideAttention128) {
      WideAttention<128>::run<T>(unpack<Attention>(packed), warp);
    } else {
      WideAttention<64>::run<T>(unpack<Attention>(packed), warp);
    }
    warp.end_stage();
  }
}

#endif

template <typename T>
__global__ void __launch_bounds__(kWideThreads, 1)
    wide_pipeline_kernel([[maybe_unused]] const __grid_constant__ Program program) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char memory[];
  __shared__ WideBarriers barriers;
  const int warp = uniform_warp_index();
  if (warp == kFirstNoteTaker) StageCopies::fetch(program, 0);
  if (thread_index() < Fills::kMostSlots) barriers.initialise(thread_index());
  meet_cluster();
  let_next_launch_start();
  const auto start = [&](int group) {
    return WideWarp{memory, Fills(barriers.products), Fills(barriers.attention[group]),
                    Mbarrier{shared_address(&barriers.stage_opened)}, program.ring.prefetch_cycles};
  };
  if (warp >= kWideMathWarps) {
    give_up_registers();
    if (warp < kFirstNoteTaker) {
      load_stages(program, start(warp - kFirstWideLoader), warp - kFirstWideLoader);
    } else {
      take_notes(program, start(0));
    }
    leave_cluster();
  } else {
    take_up_registers();
    run_stages<T>(program,
                  {start(warp / kGroupWarps), program.sync, {program.sync, program.stages}});
    leave_cluster();
  }
#else
  __trap();
#endif
}

}  // namespace

GpuCode wide_pipeline_on_gpu(const Rank& rank, const std::vector<Stage>& stages,
                             const GridSync& sync) {
  if (const std::string refusal = find_refusal(stages); !refusal.empty())
    return refused_on_gpu(refusal);
  const Geometry geometry{dim3(count_wide_blocks(rank)), kWideThreads, kWideSharedBytes, true,
                          kClusterBlocks};
  return for_element(stages.front().dtype, [&](auto element) {
    return deferred_kernel_code(rank, wide_pipeline_kernel<decltype(element)>, geometry,
                                [=](bool has_tma) {
                                  Program program = make_program(stages, sync, has_tma);
                                  program.ring.prefetch_cycles = kPaceCycles;
                                  return std::tuple(program);
                                });
  });
}

}  // namespace draftgraph::kernels
