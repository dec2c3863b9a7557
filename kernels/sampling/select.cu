// One persistent launch runs the whole chain. At each position a block brings its segment of the
// logits to shared memory, adds the bias there, and scores them with their noise on the way out.
// After a grid barrier every block finds the winners for itself. Where that takes an exchange with
// peers or a search for the top 32, one warp does it for all, behind a second barrier.
#include "exchange/grid_sync.cuh"
#include "sampling/markov_bias.cuh"
#include "sampling/row_reduction.cuh"
#include "sampling/top_tokens.cuh"

namespace draftgraph::kernels {
namespace {

static_assert(kBiasRows == kReductionWarps && kReductionTile == 16 * kReductionWarps);

constexpr int kStaticBytes = 3 * 1024;

constexpr int logit_bytes(int batch) {
  return std::min(batch, +kBiasRows) * kLogitStride * static_cast<int>(sizeof(float));
}

// Shared variables take no initialisers, so the batch's Sequences are kept as words.
__shared__ std::uint64_t sequence_words[kMaxSelectBatch * sizeof(Sequence) / 8];
__shared__ int previous_tokens[kMaxSelectBatch];

__device__ Sequence* sequences() { return reinterpret_cast<Sequence*>(sequence_words); }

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
    store_quad(selection.values(first_row + row), column, end, quad);
    for (int i = 0; i < kTokensPerDraw; ++i) {
      if (column + i >= end) quad[i] = -INFINITY;
    }
    return quad;
  }

  __device__ Selection::Row open(int row) const {
    return selection.open(first_row + row, sequences()[first_row + row]);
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

  // `parts` is [sequence, segment].
  __device__ void finish(int tiles, Strided<Summary> parts) {
    score_before(tiles);
    if (!share_.merge(summary_, patch_.open(share_.active ? share_.row : 0).inverse_temperature))
      return;
    parts.row(patch_.first_row + share_.row)[patch_.segment] = summary_;
    // One of the segments' winners is the next position's input.
    if (patch_.selection.previous.data == nullptr) return;
    const Operands& markov = patch_.selection.markov;
    const int winner = patch_.selection.logits.valid_token(token_of(summary_.best));
    for (int i = 0; i < markov.depth; i += kBoxWidth)
      prefetch_to_l2(markov.input.row<const std::uint16_t>(winner) + i);
  }

 private:
  const Patch& patch_;
  WarpShare share_;
  int next_tile_;
  Summary summary_;
};

template <typename T>
class Chain {
 public:
  __device__ Chain(const Selection& first, const ChainPlan& plan, const BiasPlan& bias,
                   char* memory)
      : first_(first),
        plan_(plan),
        logits_(reinterpret_cast<float*>(memory + bias.bytes())),
        bias_(bias, {plan.positions, plan.segments, ceil_div(first.rows(), kBiasRows)}, memory),
        decided_by_all_(!first.is_sparse() && !plan.mailbox.has_peers()),
        barrier_(plan.sync, decided_by_all_ ? plan.positions + 1 : 2 * plan.positions) {}

  __device__ void run() {
    wait_for_previous_launch();
    if (thread_index() < first_.rows())
      sequences()[thread_index()] = first_.logits.sequences[thread_index()];
    for (int step = 0; step < plan_.positions; ++step) {
      bool has_tokens = false;
      for (int segment = block_index(); segment < plan_.segments; segment += block_count()) {
        for (int row = 0; row < first_.rows(); row += kBiasRows) {
          run_patch(step, segment, row, !std::exchange(has_tokens, true));
        }
      }
      arrive();
      if (decided_by_all_) continue;
      wait();
      conclude(step, 1);
      arrive();
    }
    if (!decided_by_all_) return;
    let_next_launch_start();
    wait();
    conclude(0, plan_.positions);
    arrive();
  }

 private:
  __device__ void arrive() {
    __syncthreads();
    if (thread_index() == 0) barrier_.arrive();
  }
  __device__ void wait() const {
    if (thread_index() == 0) barrier_.wait();
    __syncthreads();
  }
  __device__ Strided<Summary> parts(int step) const {
    return {plan_.parts + std::ptrdiff_t{step} * first_.rows() * plan_.segments, plan_.segments};
  }
  __device__ Strided<Candidate> tile_bests() const {
    return {plan_.tile_bests, ceil_div(first_.logits.columns, kReductionTile)};
  }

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
    if (needs_tokens) learn_previous_tokens(step);
    bias_.load_latents(first_.markov, previous_tokens + first_row, patch.rows);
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
      patch.find_tile_bests(tile_bests());
    } else {
      scorer.finish(plan_.segment_tiles, parts(step));
    }
  }

  __device__ void learn_previous_tokens(int step) const {
    wait();
    if (step > 0 && decided_by_all_) {
      for (int index = warp_index(); index < first_.rows(); index += kReductionWarps) {
        Candidate best = 0;
        for_lane_parts(parts(step - 1).row(index), plan_.segments,
                       [&](const Summary& part) { best = better(best, part.best); });
        best = best_of_lanes(best);
        if (lane_index() == 0) previous_tokens[index] = first_.logits.valid_token(token_of(best));
      }
    } else if (thread_index() < first_.rows()) {
      previous_tokens[thread_index()] = first_.after(step).previous_token(thread_index());
    }
    __syncthreads();
  }

  // Writes the outputs of some positions, a warp for each sequence's.
  __device__ void conclude(int first_step, int steps) const {
    for (int item = warp_index() * block_count() + block_index(); item < steps * first_.rows();
         item += kReductionWarps * block_count()) {
      const int index = item % first_.rows();
      const int step = first_step + item / first_.rows();
      const Selection selection = first_.after(step);
      const Selection::Row row = selection.open(index, sequences()[index]);
      Summary whole;
      if (selection.is_sparse()) {
        const WarpTop top =
            across_ranks(plan_.mailbox, index,
                         WarpTop{top_of_shard(row, tile_bests().row(index), tile_bests().stride)},
                         [](WarpTop& all, const WarpTop& shard) { all.offer(shard.mine); });
        whole = merge_lanes(row.score_top(top.mine), row.inverse_temperature);
        selection.finish_top(index, lane_index(), top.mine, whole);
      } else {
        whole = merge_parts(parts(step).row(index), plan_.segments, row.inverse_temperature,
                            plan_.mailbox, index);
      }
      if (lane_index() == 0) selection.finish(index, whole);
    }
  }

  const Selection& first_;
  const ChainPlan& plan_;
  float* logits_;
  MarkovBias<T> bias_;
  bool decided_by_all_;
  GridBarrier barrier_;
};

template <typename T>
__global__ void __launch_bounds__(kReductionThreads, 1)
    select_kernel(const __grid_constant__ Selection first, const __grid_constant__ ChainPlan plan,
                  const __grid_constant__ BiasPlan bias) {
  extern __shared__ __align__(1024) char memory[];
  Chain<T>(first, plan, bias, memory).run();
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

template GpuCode for_each_on_gpu(const Rank&, const SummaryMerge<Selection>&, int);
template GpuCode reduce_rows_on_gpu(const Rank&, const UnchainedSelection&, const ReductionPlan&);
template GpuCode for_each_on_gpu(const Rank&, const SummaryMerge<UnchainedSelection>&, int);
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
