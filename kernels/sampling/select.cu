// The chain for a few sequences, or for their top 32. At each position a block brings its segment
// of the logits to shared memory, adds the bias there, and scores them with their noise on the way
// out.
#include "sampling/chain.cuh"
#include "sampling/markov_bias.cuh"

namespace draftgraph::kernels {
namespace {

static_assert(kBiasRows == kReductionWarps && kReductionTile == 16 * kReductionWarps);

constexpr int kStaticBytes = 3 * 1024;

constexpr int logit_bytes(int batch) {
  return std::min(batch, +kBiasRows) * kLogitStride * static_cast<int>(sizeof(float));
}

using FewChain = Chain<kMaxSelectBatch>;

// Up to 8 sequences' logits in one segment, at one position.
struct Patch {
  Selection selection;
  float* logits;
  int first_row;
  int rows;
  int segment;
  int begin;
  int end;

  __device__ float* at(int row, int column) const {
    return logits + (row * kLogitStride + column - begin);
  }

  __device__ void start_loading() const {
    for (int row = 0; row < rows; ++row) {
      for (int column = begin + thread_index() * 4; column < end; column += kReductionThreads * 4) {
        copy_async(shared_address(at(row, column)), selection.values(first_row + row) + column,
                   min(end - column, 4) * 4);
      }
    }
  }

  // Also writes the biased logits back.
  __device__ Quad take(int row, int column) const {
    const float4 four = *reinterpret_cast<const float4*>(at(row, column));
    Quad quad{four.x, four.y, four.z, four.w};
    if (selection.keeps_bias || selection.is_sparse())
      store_quad(selection.values(first_row + row), column, end, quad);
    for (int i = 0; i < kTokensPerDraw; ++i) {
      if (column + i >= end) quad[i] = -INFINITY;
    }
    return quad;
  }

  __device__ Selection::Row open(int row) const {
    return selection.open(first_row + row, FewChain::sequences()[first_row + row]);
  }

  // `bests` is [sequence, tile].
  __device__ void find_tile_bests(Strided<Candidate> bests) const {
    for (int item = warp_index(); item < rows * ceil_div(end - begin, kReductionTile);
         item += kReductionWarps) {
      const int row = item % rows;
      const int column = begin + item / rows * kReductionTile + lane_index() * kTokensPerDraw;
      const Quad quad = take(row, column);
      Candidate best = 0;
      for (int i = 0; i < kTokensPerDraw; ++i) {
        if (column + i < end)
          best = better(best, candidate(quad[i], selection.logits.first_token + column + i));
      }
      best = best_of_lanes(best);
      if (lane_index() == 0) bests.row(first_row + row)[column / kReductionTile] = best;
    }
  }
};

// Scores a patch's tiles as their bias becomes complete.
class PatchScorer {
 public:
  __device__ explicit PatchScorer(const Patch& patch)
      : patch_(patch),
        share_(patch.rows),
        next_tile_(share_.active ? share_.first_tile : kMaxSegmentTiles) {}

  __device__ void score_before(int tile) {
#pragma unroll 1
    for (; next_tile_ < tile; next_tile_ += share_.tile_step) {
      const int column = patch_.begin + next_tile_ * kReductionTile + lane_index() * kTokensPerDraw;
      if (column >= patch_.end) continue;
      const Selection::Row row = patch_.open(share_.row);
      summary_.merge(row.score(column, patch_.take(share_.row, column)), row.inverse_temperature);
    }
  }

  __device__ void finish(int tiles, const FewChain& chain, int step) {
    score_before(tiles);
    if (share_.merge(summary_, patch_.open(share_.active ? share_.row : 0).inverse_temperature))
      chain.publish(step, patch_.first_row + share_.row, patch_.segment, summary_);
  }

 private:
  const Patch& patch_;
  WarpShare share_;
  int next_tile_;
  Summary summary_;
};

template <typename T>
class PatchRunner {
 public:
  __device__ PatchRunner(const Selection& first, const ChainPlan& plan, const BiasPlan& bias,
                         char* memory)
      : first_(first),
        plan_(plan),
        logits_(reinterpret_cast<float*>(memory + bias.bytes())),
        bias_(bias, {plan.positions, plan.segments, ceil_div(first.rows(), kBiasRows)}, memory),
        chain_(first, plan) {}

  __device__ void run() {
    wait_for_previous_launch();
    chain_.run([&](int step) {
      bool has_tokens = false;
      for (int segment = block_index(); segment < plan_.segments; segment += block_count()) {
        for (int row = 0; row < first_.rows(); row += kBiasRows) {
          run_patch(step, segment, row, !std::exchange(has_tokens, true));
        }
      }
    });
  }

 private:
  __device__ void run_patch(int step, int segment, int first_row, bool needs_tokens) {
    const int width = plan_.segment_tiles * kReductionTile;
    const Patch patch{first_.after(step),
                      logits_,
                      first_row,
                      min(first_.rows() - first_row, +kBiasRows),
                      segment,
                      segment * width,
                      min((segment + 1) * width, first_.logits.columns)};
    if (!needs_tokens) __syncthreads();  // the patch before is out of shared memory
    patch.start_loading();
    if (needs_tokens) chain_.learn_previous_tokens(step);
    bias_.load_latents(first_.markov, FewChain::previous_tokens() + first_row, patch.rows);
    wait_for_copies();
    __syncthreads();
    PatchScorer scorer(patch);
    bias_.add_to(logits_, patch.rows, [&](int complete, bool is_last_turn) {
      // With one sequence the warps would take turns to hold up the rest, so only the tile that is
      // left over goes early.
      if (!first_.is_sparse())
        scorer.score_before(patch.rows > 1 ? complete : static_cast<int>(is_last_turn));
    });
    __syncthreads();
    if (first_.is_sparse()) {
      patch.find_tile_bests(chain_.tile_bests());
    } else {
      scorer.finish(plan_.segment_tiles, chain_, step);
    }
  }

  const Selection& first_;
  const ChainPlan& plan_;
  float* logits_;
  MarkovBias<T> bias_;
  FewChain chain_;
};

template <typename T>
__global__ void __launch_bounds__(kReductionThreads, 1)
    select_kernel(const __grid_constant__ Selection first, const __grid_constant__ ChainPlan plan,
                  const __grid_constant__ BiasPlan bias) {
  extern __shared__ __align__(1024) char memory[];
  PatchRunner<T>(first, plan, bias, memory).run();
}

BiasPlan plan_bias(const Rank& rank, const Selection& first, const ChainPlan& chain) {
  const int depth = first.markov.depth;
  if (depth == 0) return {};
  BiasPlan plan{.slices = ceil_div(depth, kHeldSlices * kBoxWidth) * kHeldSlices,
                .tiles = chain.segment_tiles};
  const int boxes = (rank.device_info().shared_memory_per_block - kStaticBytes - plan.bytes() -
                     logit_bytes(first.rows())) /
                    kBiasBoxBytes;
  if (plan.slices == kHeldSlices && chain.segments <= rank.sm_budget()) {
    constexpr int kFewestSlots = 2;
    plan.kept_tiles = std::clamp((boxes - kFewestSlots * kSlotSlices) / kHeldSlices, 0,
                                 std::max(0, plan.tiles - kHeldTiles));
    plan.first_streamed = std::min(plan.tiles, plan.kept_tiles + kHeldTiles);
  }
  plan.slots = std::min(kMaxBiasSlots, (boxes - plan.kept_tiles * kHeldSlices) / kSlotSlices);
  return plan;
}

}  // namespace

template GpuCode reduce_rows_on_gpu(const Rank&, const Selection&, const ReductionPlan&);
template GpuCode for_each_on_gpu(const Rank&, const SummaryMerge<Selection>&, int);
template GpuCode reduce_rows_on_gpu(const Rank&, const UnchainedSelection&, const ReductionPlan&);
template GpuCode reduce_rows_on_gpu(const Rank&, const WinnerSelection&, const ReductionPlan&);
template GpuCode for_each_on_gpu(const Rank&, const SummaryMerge<UnchainedSelection>&, int);
template GpuCode for_each_on_gpu(const Rank&, const SummaryMerge<WinnerSelection>&, int);
template GpuCode for_each_on_gpu(const Rank&, const TopPack&, int);
template GpuCode for_each_on_gpu(const Rank&, const TopMerge&, int);

GpuCode select_on_gpu(const Rank& rank, const Selection& first, const ChainPlan& plan) {
  const BiasPlan bias = plan_bias(rank, first, plan);
  const auto make_arguments = [=](bool has_tma) {
    const Operands& markov = first.markov;
    BiasPlan mapped = bias;
    if (markov.depth > 0) {
      mapped.w2 = map_tensor(
          {markov.weight.data, markov.columns, markov.weight.stride, markov.depth, kReductionTile},
          has_tma);
    }
    return std::tuple(first, plan, mapped);
  };
  const Geometry geometry{dim3(std::min(plan.segments, rank.sm_budget())), kReductionThreads,
                          bias.bytes() + logit_bytes(first.rows()), true};
  return for_element(first.markov.dtype, [&](auto element) {
    return deferred_kernel_code(rank, select_kernel<decltype(element)>, geometry, make_arguments);
  });
}

}  // namespace draftgraph::kernels
