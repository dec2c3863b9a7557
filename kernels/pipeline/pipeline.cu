// One block on each SM runs all the stages, with a grid barrier between them. Its shared memory is
// a ring that one warp keeps filling with weights, straight through the barriers: on an H100 the
// rings hold 9 us of the bus's work. When they are full, a second warp goes on into L2. A third
// adds each slot's input once the barrier has opened, and eight more do the arithmetic.
//
// Two things are easy to lose. What one layer executes must stay under about 6,000 instructions, or
// fetching them queues behind the weights. And everything must inline, or ptxas serialises the
// tensor cores' instructions, which it reports as C7510.
#include <map>

#include "attention/attention_stage.cuh"
#include "core/gpu_code.cuh"
#include "gemm/product_stage.cuh"
#include "pipeline/pipeline.hpp"

namespace draftgraph::kernels {
namespace {

struct alignas(16) StagePlan {
  union {
    SkinnyProduct product{};
    Attention attention;
  };
  bool is_attention = false;
};

struct Program {
  TensorMap maps[kMaxStages][2];  // for the early loader and the late one
  StagePlan plans[kMaxStages];
  int stages = 0;
  RingShape ring;
  GridSync sync;
};

constexpr int kPlanChunks = sizeof(StagePlan) / sizeof(uint4);
constexpr int kStaticBytes = 6 * 1024;  // the plans, the barriers, and the ring's alignment
static_assert(kPlanChunks <= kWarpSize);

__shared__ uint4 plan_copies[kPipelineWarps][kPlanChunks];

// Calls visit(index, plan). Arguments are cold, and each miss would cost a trip to memory, so a
// warp fetches its next plan while it works.
template <typename Visit>
__device__ __forceinline__ void for_each_stage(const Program& program, const Visit& visit) {
  uint4* mine = plan_copies[uniform_warp_index()];
  const int chunk = min(lane_index(), kPlanChunks - 1);
  const auto fetch = [&](int index) {
    return load_generic(
        reinterpret_cast<const uint4*>(&program.plans[min(index, program.stages - 1)]) + chunk);
  };
  uint4 next = fetch(0);
#pragma unroll 1
  for (int index = 0; index < program.stages; ++index) {
    __syncwarp();
    if (lane_index() < kPlanChunks) mine[chunk] = next;
    __syncwarp();
    next = fetch(index + 1);
    visit(index, *reinterpret_cast<const StagePlan*>(mine));
  }
}

__device__ __forceinline__ void load_stages(const Program& program, Loader loader) {
  const bool late = loader.role == kLateLoader;
  const auto map = [&](int index) -> const TensorMap& { return program.maps[index][late ? 1 : 0]; };
  prefetch_map(map(0));
  for_each_stage(program, [&](int index, const StagePlan& plan) {
    if (index + 1 < program.stages) prefetch_map(map(index + 1));
    // Only weights may be read while the launch before this one is still running.
    if (plan.is_attention || late) wait_for_previous_launch();
    if (plan.is_attention) {
      load_attention(plan.attention, map(index), loader);
    } else {
      load_product(plan.product, map(index), loader);
    }
  });
  if (late) loader.end_stage();  // which leaves the barrier zero
}

// The math warps' side. As a lambda it would be too large to be inlined.
template <typename T>
struct RunStage {
  const GridSync& sync;
  Ring& ring;

  __device__ __forceinline__ void operator()(int /*index*/, const StagePlan& plan) const {
    wait_for_previous_launch();
    if (plan.is_attention) {
      run_attention<T>(plan.attention, sync, ring);
    } else {
      ProductStage<T>(plan.product, sync).run(ring);
    }
    MathGate::arrive();
  }
};

template <typename T>
__global__ void __launch_bounds__(kPipelineWarps* kWarpSize, 1)
    pipeline_kernel(const __grid_constant__ Program program) {
  extern __shared__ __align__(1024) char slots[];
  __shared__ RingBarriers barriers;
  if (thread_index() < program.ring.slots) barriers.initialise(thread_index());
  __syncthreads();

  Ring ring(program.ring, slots, barriers);
  const int warp = uniform_warp_index();
  if (warp == kPrefetcher && program.ring.prefetch_cycles == 0) return;
  if (warp >= kMathWarps) {
    load_stages(program, {warp, ring, {program.sync, program.stages}});
  } else {
    for_each_stage(program, RunStage<T>{program.sync, ring});
  }
}

void append(Program& program, const SkinnyProduct& product, bool has_copy_engine) {
  const Operands& operands = product.operands;
  const auto map = [&](Strided<const void> matrix, int rows, int box_rows) {
    return map_tensor({matrix.data, rows, matrix.stride, 1, operands.depth, box_rows},
                      has_copy_engine);
  };
  program.maps[program.stages][0] = map(operands.weight, operands.columns, kTileColumns);
  program.maps[program.stages][1] = map(operands.input, operands.rows, product.padded_rows);
  program.plans[program.stages++] = {.product = product};
}

void append(Program& program, const Attention& attention, bool has_copy_engine) {
  const KvShape& shape = attention.kv.shape;
  std::ranges::fill(
      program.maps[program.stages],
      map_tensor({attention.kv.pool, attention.pool_rows, static_cast<int>(shape.token_elements()),
                  shape.heads, shape.head_size, 2 * kPageTokens},
                 has_copy_engine));
  program.plans[program.stages++] = {.attention = attention, .is_attention = true};
}

int most_rows(const std::vector<Stage>& stages) {
  int rows = 0;
  for (const Stage& stage : stages) {
    if (const auto* product = std::get_if<SkinnyProduct>(&stage))
      rows = std::max(rows, product->padded_rows);
  }
  return rows;
}

// An SM's cycles in which memory, at its rated speed, brings every SM a slot. Zero if unknown.
double cycles_per_slot(int device) {
  thread_local std::map<int, double> known;  // asking for a clock rate takes a millisecond
  const auto [entry, is_new] = known.try_emplace(device, 0);
  if (!is_new) return entry->second;
  const auto ask = [&](cudaDeviceAttr attribute) {
    int value = 0;
    cudaDeviceGetAttribute(&value, attribute, device);
    return static_cast<double>(value);
  };
  const double bytes_per_ms =
      2 * ask(cudaDevAttrMemoryClockRate) * ask(cudaDevAttrGlobalMemoryBusWidth) / 8;
  if (bytes_per_ms > 0) {
    entry->second = kSlotStreamBytes * ask(cudaDevAttrMultiProcessorCount) / bytes_per_ms *
                    ask(cudaDevAttrClockRate);
  }
  return entry->second;
}

// The more rows, the more traffic the inputs and epilogues have of their own.
double prefetch_share_of_bus(int rows) {
  return rows <= 32 ? 0.85 : rows <= 64 ? 0.69 : rows <= 96 ? 0.58 : 0.4;
}

}  // namespace

GpuCode pipeline_on_gpu(const Rank& rank, DType dtype, const std::vector<Stage>& stages,
                        const GridSync& sync) {
  for (const Stage& stage : stages) {
    const auto* product = std::get_if<SkinnyProduct>(&stage);
    const KvShape& shape =
        product != nullptr ? product->epilogue.rope.kv.shape : std::get<Attention>(stage).kv.shape;
    if (!shape.suits_gpu()) return refuse_head_size(shape.head_size);
  }
  const int rows = most_rows(stages);
  const int slot_bytes = kSlotStreamBytes + rows * kBoxRowBytes;
  // With many rows the epilogues have traffic of their own, so loads that can wait leave more room.
  const bool busy_epilogues = rows > 32;
  const RingShape ring{
      std::min(kMaxSlots, (rank.device_info().shared_memory_per_block - kStaticBytes) / slot_bytes),
      slot_bytes, busy_epilogues ? 1 : 2};
  const auto make_program = [=, device = rank.device()](bool has_copy_engine) {
    Program program{.ring = ring, .sync = sync};
    if (has_copy_engine)
      program.ring.prefetch_cycles =
          static_cast<std::uint32_t>(cycles_per_slot(device) / prefetch_share_of_bus(rows));
    for (const Stage& stage : stages) {
      std::visit([&](const auto& plan) { append(program, plan, has_copy_engine); }, stage);
    }
    return std::tuple(program);
  };
  return for_element(dtype, [&](auto element) {
    return deferred_kernel_code(
        rank, pipeline_kernel<decltype(element)>,
        {dim3(rank.sm_budget()), kPipelineWarps * kWarpSize, ring.slots * ring.slot_bytes, true},
        make_program);
  });
}

}  // namespace draftgraph::kernels
