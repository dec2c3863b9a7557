// The chain for a large batch, which reads W2 once at each position for all of it. Sequences are
// the tall operand here: a warp keeps 16 latents in registers, and its sums come out as whole Quads
// that it scores where they are.
//
// A slot of shared memory holds a tile of W2 and those tokens' logits. Positions go through the
// block's tiles forwards and backwards in turn, so each starts with what the slots and L2 still
// have of W2.
#include "sampling/chain.cuh"

namespace draftgraph::kernels {
namespace {

constexpr int kWarps = 16;
constexpr int kWarpRows = 16;
constexpr int kUnitTokens = 16;  // that a warp takes at once
constexpr int kTileTokens = 64;
constexpr int kTileUnits = kTileTokens / kUnitTokens;
constexpr int kWeightBoxBytes = kTileTokens * kBoxRowBytes;
constexpr int kBoxLogits = kBoxRowBytes / sizeof(float);
constexpr int kSlices = kMaxManyRank / kBoxWidth;
constexpr int kWeightBytes = kSlices * kWeightBoxBytes;
constexpr int kMaxSlots = 8;
constexpr int kStaticBytes = 10 * 1024;

using ManyChain = Chain<kMaxManyBatch>;

struct ManyPlan {
  TensorMap w2;
  TensorMap logits;  // a row for each sequence, with its positions side by side
  int groups = 0;    // of a warp's rows
  int slots = 0;

  DRAFTGRAPH_PORTABLE int logit_box_bytes() const { return groups * kWarpRows * kBoxRowBytes; }
  DRAFTGRAPH_PORTABLE int logit_bytes() const {
    return kTileTokens / kBoxLogits * logit_box_bytes();
  }
  DRAFTGRAPH_PORTABLE int slot_bytes() const { return kWeightBytes + logit_bytes(); }
};

// Tile t always has slot t % slots. Every warp passes through every tile, and the last to leave one
// refills its slot, so that no warp's registers go to loading alone.
class TileRing {
 public:
  __device__ TileRing(const Selection& first, const ChainPlan& chain, const ManyPlan& plan,
                      const char* memory)
      : first_(first), chain_(chain), plan_(plan), memory_(kept_shared_address(memory)) {
    if (thread_index() < plan.slots) {
      landed(thread_index()).initialise(1);
      leavers()[thread_index()] = 0;
      fence_shared_for_copies();
    }
    __syncthreads();
    const int tile = uniform_warp_index();
    const bool loads = tile < min(plan.slots, tiles_);
    if (loads) load_weights(tile, tile, evict_first_policy());
    wait_for_previous_launch();
    if (loads) load_logits(tile, tile, 0, plan.slot_bytes());
  }

  // Calls read(slot's address, first column) for each tile.
  template <typename Read>
  __device__ __forceinline__ void for_each_tile(int step, const Read& read) {
    const int direction = step % 2 == 0 ? 1 : -1;
    int tile = direction > 0 ? 0 : tiles_ - 1;
    int slot = modulo(tile, plan_.slots);
#pragma unroll 1
    for (int left = tiles_; left > 0; --left, tile += direction) {
      landed(slot).wait(laps_ >> slot & 1);
      laps_ ^= 1U << slot;
      read(address(slot), first_column(tile));
      if (is_last_to_leave(slot)) refill(slot, tile, step, left);
      slot += direction;
      slot = slot < 0 ? plan_.slots - 1 : slot == plan_.slots ? 0 : slot;
    }
  }

 private:
  __device__ static unsigned* leavers() {
    __shared__ unsigned counts[kMaxSlots];
    return counts;
  }
  __device__ static Mbarrier landed(int slot) {
    __shared__ std::uint64_t words[kMaxSlots];
    return {shared_address(&words[slot])};
  }
  __device__ std::uint32_t address(int slot) const { return memory_ + slot * plan_.slot_bytes(); }
  __device__ int first_column(int tile) const {
    return block_index() * chain_.segment_tiles * kReductionTile + tile * kTileTokens;
  }

  // The warp has used all that it read from the slot, so none of its loads is still under way.
  __device__ static bool is_last_to_leave(int slot) {
    __syncwarp();
    unsigned before = 0;
    if (lane_index() == 0) before = atomicAdd(&leavers()[slot], 1);
    return __any_sync(kAllLanes, before % kWarps == kWarps - 1) != 0;
  }

  // `left` counts the tiles from this one on.
  __device__ void refill(int slot, int tile, int step, int left) const {
    if (left <= plan_.slots) {
      if (step + 1 < chain_.positions) load_logits(slot, tile, step + 1, plan_.logit_bytes());
      return;
    }
    const int next = step % 2 == 0 ? tile + plan_.slots : tile - plan_.slots;
    // L2 need not keep a tile that will still be in its slot at the next position.
    load_weights(slot, next,
                 left <= 2 * plan_.slots ? evict_first_policy() : evict_normal_policy());
    load_logits(slot, next, step, plan_.slot_bytes());
  }

  __device__ void load_weights(int slot, int tile, std::uint64_t policy) const {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      copy_box(address(slot) + slice * kWeightBoxBytes, plan_.w2,
               BoxCorner{first_column(tile), slice * kBoxWidth}, landed(slot), policy);
    }
  }
  // `bytes` is all that the slot is getting. The map counts a float as two values.
  __device__ void load_logits(int slot, int tile, int step, int bytes) const {
    const int column = (first_.position + step) * first_.logits.values.stride + first_column(tile);
#pragma unroll 1
    for (int box = 0; box < kTileTokens / kBoxLogits; ++box) {
      copy_box(address(slot) + kWeightBytes + box * plan_.logit_box_bytes(), plan_.logits,
               BoxCorner{0, 2 * (column + box * kBoxLogits)}, landed(slot), evict_first_policy());
    }
    arrive_after_copies(landed(slot), bytes);
  }

  const Selection& first_;
  const ChainPlan& chain_;
  const ManyPlan& plan_;
  std::uint32_t memory_;
  int tiles_ =
      ceil_div(min(chain_.segment_tiles * kReductionTile, first_.logits.columns - first_column(0)),
               kTileTokens);
  std::uint32_t laps_ = 0;  // a bit for each slot
};

// One warp's work at one position. The warps that share a group of sequences take units in turn.
// A lane has two sequences, and four of a unit's tokens.
template <typename T>
class GroupScorer {
 public:
  __device__ GroupScorer(const Selection& first, const ManyPlan& plan, int step)
      : first_(first),
        plan_(plan),
        step_(step),
        row_(modulo(warp_index(), plan.groups) * kWarpRows + lane_index() / 4) {
    // Both operands take their depth in this same order, so each load can be of 16 bytes.
#pragma unroll
    for (int i = 0; i < 2 * kSlices; ++i) {
      const int column = i / 2 * kBoxWidth + chunk_of(i) * 8;
      const auto eight = [&](int row) {
        const int token = ManyChain::previous_tokens()[min(row, first.rows() - 1)];
        const uint4 words = *reinterpret_cast<const uint4*>(first.markov.input.row<const T>(token) +
                                                            min(column, first.markov.depth - 8));
        // Words that stay where they were loaded would be moved into place before every product.
        const std::uint32_t mask = (column - first.markov.depth) >> 31;
        return uint4{words.x & mask, words.y & mask, words.z & mask, words.w & mask};
      };
      const uint4 top = eight(row_);
      const uint4 bottom = eight(row_ + 8);
      latents_[i][0] = {top.x, bottom.x, top.y, bottom.y};
      latents_[i][1] = {top.z, bottom.z, top.w, bottom.w};
    }
  }

  __device__ __forceinline__ void score(std::uint32_t slot, int unit, int first_column) {
    const std::uint32_t tokens = slot + unit * kUnitTokens * kBoxRowBytes;
    float4 bias[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kSlices; ++i) {
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        // The swizzle makes both the other chunk and the other pair a flip of some bits.
        const std::uint32_t flips = i % 2 * 16 + pair * 2 * (kBoxRowBytes + 16);
        const auto weights =
            load_shared<uint4>(((tokens + first_weight_) ^ flips) + i / 2 * kWeightBoxBytes);
        multiply_add<T>(bias[pair], latents_[i][0], weights.x, weights.y);
        multiply_add<T>(bias[pair], latents_[i][1], weights.z, weights.w);
      }
    }
    const int quad = unit * kUnitTokens / kTokensPerDraw + lane_index() % 4;
    const std::uint32_t box = slot + kWeightBytes + quad / 8 * plan_.logit_box_bytes();
    const int column = first_column + quad * kTokensPerDraw;
    const auto top = load_shared<float4>(box_address(box, row_, quad % 8));
    const auto bottom = load_shared<float4>(box_address(box, row_ + 8, quad % 8));
    add(0, column, {top.x + bias[0].x, top.y + bias[0].y, top.z + bias[1].x, top.w + bias[1].y});
    add(1, column,
        {bottom.x + bias[0].z, bottom.y + bias[0].w, bottom.z + bias[1].z, bottom.w + bias[1].w});
  }

  // By all threads.
  __device__ void publish(const ManyChain& chain) {
    __shared__ uint4 words[kWarps][kWarpRows];  // shared variables take no initialisers
    auto* shares = reinterpret_cast<Summary(*)[kWarpRows]>(words);
    const auto coldness = [](int row) {
      return inverse_temperature(ManyChain::sequences()[row].sampling);
    };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Summary& mine = summaries_[half];
      for (int distance = 1; distance < 4; distance *= 2) {
        const auto across = [&](auto value) { return __shfl_xor_sync(kAllLanes, value, distance); };
        mine.merge({across(mine.best), across(mine.max), across(mine.sum)},
                   coldness(min(row_ + half * 8, first_.rows() - 1)));
      }
      if (lane_index() % 4 == 0) shares[warp_index()][half * 8 + lane_index() / 4] = mine;
    }
    __syncthreads();
    const int row = thread_index();
    if (row >= first_.rows()) return;
    Summary whole;
    for (int warp = row / kWarpRows; warp < kWarps; warp += plan_.groups)
      whole.merge(shares[warp][row % kWarpRows], coldness(row));
    chain.publish(step_, row, block_index(), whole);
  }

 private:
  __device__ static int chunk_of(int i) { return lane_index() % 4 * 2 + i % 2; }

  __device__ __forceinline__ void add(int half, int column, Quad quad) {
    const int index = row_ + half * 8;
    const int columns = first_.logits.columns;
    if (index >= first_.rows() || column >= columns) return;
    const int position = first_.position + step_;
    if (first_.keeps_bias)
      store_quad(first_.logits.values.row(first_.logits.row(index, position)), column, columns,
                 quad);
    if (column + kTokensPerDraw > columns) {
      for (int i = 1; i < kTokensPerDraw; ++i) {
        if (column + i >= columns) quad[i] = -INFINITY;
      }
    }
    Summary& summary = summaries_[half];
    const Sequence& sequence = ManyChain::sequences()[index];
    if (is_greedy(sequence.sampling)) {  // so nothing needs its normaliser
      const Summary four = summarise(quad, quad, first_.logits.first_token + column, 1);
      summary = {better(summary.best, four.best), fmaxf(summary.max, four.max)};
      return;
    }
    const Selection::Row row = first_.after(step_).open(index, sequence);
    summary.merge(row.score(column, quad), row.inverse_temperature);
  }

  const Selection& first_;
  const ManyPlan& plan_;
  int step_;
  int row_;
  // An operand's 8 tokens are two from each Quad.
  std::uint32_t first_weight_ =
      box_address(0, lane_index() / 8 * 4 + lane_index() / 4 % 2, chunk_of(0));
  uint4 latents_[2 * kSlices][2];
  Summary summaries_[2];
};

template <typename T>
__global__ void __launch_bounds__(kWarps* kWarpSize, 1)
    select_many_kernel(const __grid_constant__ Selection first,
                       const __grid_constant__ ChainPlan chain_plan,
                       const __grid_constant__ ManyPlan plan) {
  extern __shared__ __align__(1024) char memory[];
  TileRing ring(first, chain_plan, plan, memory);
  ManyChain chain(first, chain_plan);
  chain.run([&](int step) {
    chain.learn_previous_tokens(step);
    GroupScorer<T> scorer(first, plan, step);
    const int members = quotient(kWarps, plan.groups);
    const int member = quotient(uniform_warp_index(), plan.groups);
    int unit = member < members ? member : INT_MAX;  // counted from the tile at hand
    ring.for_each_tile(step, [&](std::uint32_t slot, int first_column) {
#pragma unroll 1
      for (; unit < kTileUnits; unit += members) scorer.score(slot, unit, first_column);
      unit -= kTileUnits;
    });
    scorer.publish(chain);
  });
}

}  // namespace

GpuCode select_many_on_gpu(const Rank& rank, const Selection& first, const ChainPlan& chain) {
  ManyPlan plan{.groups = ceil_div(first.rows(), kWarpRows)};
  plan.slots = std::min(
      kMaxSlots, (rank.device_info().shared_memory_per_block - kStaticBytes) / plan.slot_bytes());
  const auto make_arguments = [=](bool has_tma) {
    const Operands& markov = first.markov;
    const LogitRows& logits = first.logits;
    const int stride = 2 * logits.values.stride;
    ManyPlan mapped = plan;
    mapped.w2 = map_tensor(
        {markov.weight.data, markov.columns, markov.weight.stride, markov.depth, kTileTokens},
        has_tma);
    mapped.logits =
        map_tensor({logits.values.data, logits.batch, logits.rows_each * stride,
                    (logits.rows_each - 1) * stride + 2 * logits.columns, plan.groups * kWarpRows},
                   has_tma);
    return std::tuple(first, chain, mapped);
  };
  const Geometry geometry{dim3(chain.segments), kWarps * kWarpSize, plan.slots * plan.slot_bytes(),
                          true};
  return for_element(first.markov.dtype, [&](auto element) {
    return deferred_kernel_code(rank, select_many_kernel<decltype(element)>, geometry,
                                make_arguments);
  });
}

}  // namespace draftgraph::kernels
