// How the blocks of one persistent launch go through a chain's positions together. Each scores some
// segments of the vocabulary. After a grid barrier every block reads the winners for itself. Where
// those take an exchange with peers or a search for the top 32, one warp finds each for all, behind
// a second barrier.
#pragma once

#include "core/tma.cuh"
#include "exchange/grid_sync.cuh"
#include "sampling/row_reduction.cuh"
#include "sampling/top_tokens.cuh"

namespace draftgraph::kernels {

// For up to kBatch sequences. All threads make every call but publish().
template <int kBatch>
class Chain {
 public:
  __device__ Chain(const Selection& first, const ChainPlan& plan)
      : first_(first),
        plan_(plan),
        decided_by_all_(!first.is_sparse() && !plan.mailbox.has_peers()),
        barrier_(plan.sync, decided_by_all_ ? plan.positions + 1 : 2 * plan.positions) {}

  // Shared variables take no initialisers, so the batch's Sequences are kept as words.
  __device__ static Sequence* sequences() {
    __shared__ uint4 words[kBatch * sizeof(Sequence) / sizeof(uint4)];
    return reinterpret_cast<Sequence*>(words);
  }
  __device__ static int* previous_tokens() {
    __shared__ int tokens[kBatch];
    return tokens;
  }

  // score(step) calls learn_previous_tokens() once, and then publish() for each of its results.
  template <typename Score>
  __device__ __forceinline__ void run(const Score& score) {
    if (thread_index() < first_.rows())
      sequences()[thread_index()] = first_.logits.sequences[thread_index()];
#pragma unroll 1
    for (int step = 0; step < plan_.positions; ++step) {
      score(step);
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

  __device__ void learn_previous_tokens(int step) const {
    wait();
    if (const int index = thread_index(); index < first_.rows()) {
      previous_tokens()[index] =
          step > 0 && decided_by_all_
              ? first_.logits.valid_token(token_of(load_past_l1(winner(step - 1, index))))
              : first_.after(step).previous_token(index);
    }
    __syncthreads();
  }

  __device__ void publish(int step, int index, int segment, const Summary& summary) const {
    parts(step).row(index)[segment] = summary;
    if (decided_by_all_) atomicMax(winner(step, index), summary.best);
    // One of the segments' winners is the next position's input.
    if (first_.previous.data == nullptr) return;
    const Operands& markov = first_.markov;
    const int token = first_.logits.valid_token(token_of(summary.best));
    for (int i = 0; first_.rows() <= kMostPrefetched && i < markov.depth; i += kBoxWidth)
      prefetch_to_l2(markov.input.row<const std::uint16_t>(token) + i);
  }

  // [sequence, tile]
  __device__ Strided<Candidate> tile_bests() const {
    return {plan_.tile_bests, ceil_div(first_.logits.columns, kReductionTile)};
  }

 private:
  static constexpr int kMostPrefetched = 16;  // sequences; more take longer than one miss does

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
  // NOLINTNEXTLINE(google-runtime-int): the type that atomicMax() takes
  __device__ unsigned long long* winner(int step, int index) const {
    return reinterpret_cast<decltype(winner(0, 0))>(plan_.winners) + (step * first_.rows() + index);
  }

  // Writes the outputs of some positions, a warp for each sequence's.
  __device__ void conclude(int first_step, int steps) const {
    for (int item = warp_index() * block_count() + block_index(); item < steps * first_.rows();
         item += static_cast<int>(blockDim.x) / kWarpSize * block_count()) {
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
      if (lane_index() != 0) continue;
      selection.finish(index, whole);
      if (decided_by_all_) *winner(step, index) = 0;
    }
  }

  const Selection& first_;
  const ChainPlan& plan_;
  bool decided_by_all_;
  GridBarrier barrier_;
};

}  // namespace draftgraph::kernels
