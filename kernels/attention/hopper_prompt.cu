// Attention for a prompt's many rows on Hopper, after FlashAttention-3 (arXiv 2407.08608). A block
// takes one item. One warp loads its K and V with TMA, and two warpgroups have 64 queries each.
// They take turns at the tensor cores, so that one's softmax runs beside the other's products.
#include "attention/warp_softmax.cuh"
#include "core/gpu_code.cuh"
#include "core/tma.cuh"
#include "core/wgmma.cuh"

namespace draftgraph::kernels {
namespace {

constexpr int kGroups = kPromptQueries / kGroupRows;
constexpr int kThreads = (kGroups + 1) * kGroupThreads;
constexpr int kTileKeys = 128;
constexpr int kSlots = 3;
static_assert(kGroups == 2 && kHopperBoxTokens == 8);

// Shared memory has the slots, and then the queries. In a slot, each 8 tokens have a block of K and
// one of V for each 64 columns.
template <int kSize>
struct Layout {
  static constexpr int kAcross = kSize / kBoxWidth;
  static constexpr int kBlockBytes = kHopperBoxTokens * kBoxRowBytes;
  static constexpr int kBoxBytes = kAcross * 2 * kBlockBytes;
  static constexpr int kBoxes = kTileKeys / kHopperBoxTokens;
  static constexpr int kSlotBytes = kBoxes * kBoxBytes;
  static constexpr int kQueryBoxBytes = kGroupRows * kBoxRowBytes;
  static constexpr int kBytes = kSlots * kSlotBytes + kGroups * kAcross * kQueryBoxBytes;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Each warpgroup has one of each.
enum NamedBarrier : std::uint8_t { kTurn = 1, kOwnGroup = kTurn + kGroups };

// A place in the ring of slots.
template <int kSize>
struct Ring : Layout<kSize> {
  std::uint32_t memory;
  std::uint32_t barriers;
  int index = 0;
  std::uint32_t lap = 0;

  __device__ std::uint32_t slot() const { return memory + index * Ring::kSlotBytes; }
  __device__ Mbarrier landed() const { return {barriers + index * 8}; }
  __device__ Mbarrier free() const { return {barriers + (kSlots + index) * 8}; }
  __device__ void advance() {
    if (++index < kSlots) return;
    index = 0;
    lap ^= 1;
  }
};

__device__ int count_tiles(const Piece& piece) {
  return ceil_div(max(piece.end - piece.begin, 1), kTileKeys);
}

template <int kSize>
__device__ void load_tiles(const Attention& attention, const TensorMap& map, const Piece& piece,
                           Ring<kSize> ring) {
  const std::uint64_t policy = evict_normal_policy();
#pragma unroll 1
  for (int tile = 0; tile < count_tiles(piece); ++tile, ring.advance()) {
    // A page that does not exist lies outside the tensor, and so reads as zeros.
    const int key = piece.begin + tile * kTileKeys + lane_index() * kHopperBoxTokens;
    const TokenPlace mine =
        key < piece.end ? attention.kv.table.find(piece.slot, key) : TokenPlace{};
    ring.free().wait(ring.lap ^ 1);
    arrive_after_copies(ring.landed(), ring.kSlotBytes);
#pragma unroll 4
    for (int box = 0; box < ring.kBoxes; ++box) {
      const PageCorner corner{__shfl_sync(kAllLanes, mine.page, box),
                              __shfl_sync(kAllLanes, mine.token, box),
                              piece.queries.kv_head * ring.kAcross};
      copy_box(ring.slot() + box * ring.kBoxBytes, map, corner, ring.landed(), policy);
    }
  }
}

template <typename T, int kSize>
class GroupAttention {
 public:
  __device__ GroupAttention(const Attention& attention, const Piece& piece, const Ring<kSize>& ring)
      : attention_(attention),
        piece_(piece),
        ring_(ring),
        group_(uniform_warp_index() / kGroupWarps),
        queries_(ring.memory + kSlots * Sizes::kSlotBytes +
                 group_ * Sizes::kAcross * Sizes::kQueryBoxBytes) {}

  __device__ __forceinline__ void run() {
    start_loading_queries();
    WarpSoftmax softmax(attention_, piece_.queries, warp_index() * 16);
    const KeyRange seen{first_seen_key(), piece_.end};
    softmax.find_seen_keys();
    wait_for_copies();
    publish_shared_writes();
    if (group_ == 1) end_turn();

    float4 scores[kTileKeys / 8] = {};
    float4 sums[kSize / 8] = {};
    uint4 weights[kTileKeys / 16];
    const auto keep_weights = [&] {
#pragma unroll
      for (int i = 0; i < kTileKeys / 16; ++i)
        weights[i] = as_operand<T>(scores[2 * i], scores[2 * i + 1]);
    };
    await_tile(0, seen);
    await_turn();
    start_scoring(scores);
    end_turn();
    wait_for_products<0>();
    pin_sums<kTileKeys>(scores);
    softmax.weigh(scores, piece_.begin);
    keep_weights();
    // Each tile's softmax runs while the values of the tile before are added.
    const int tiles = count_tiles(piece_);
#pragma unroll 1
    for (int tile = 1; tile < tiles; ++tile) {
      const Ring<kSize> before = ring_;
      ring_.advance();
      await_tile(tile, seen);
      await_turn();
      start_scoring(scores);
      start_adding_values(before.slot(), weights, sums);
      end_turn();
      wait_for_products<1>();
      pin_sums<kTileKeys>(scores);
      const float2 factors = softmax.weigh(scores, piece_.begin + tile * kTileKeys);
      pin_sums<kTileKeys>(scores);
      // This has long been so. But ptxas moves nothing past a loop, and would wait before the
      // softmax.
      ring_.landed().wait(ring_.lap);
      wait_for_products<0>();
      pin_sums<kSize>(sums);
      if (is_elected()) before.free().arrive();
      scale_sums(sums, factors);
      keep_weights();
    }
    start_adding_values(ring_.slot(), weights, sums);
    if (group_ == 0) await_turn();  // which leaves the barrier empty
    wait_for_products<0>();
    pin_sums<kSize>(sums);
    softmax.store<T, kSize>(sums, 0, kNotSplit);
  }

 private:
  using Sizes = Layout<kSize>;
  static constexpr int kChunks = kSize / 8;  // of 16 bytes, in a head

  __device__ void await_turn() const { meet<2 * kGroupThreads>(kTurn + group_); }
  __device__ void end_turn() const { pass<2 * kGroupThreads>(kTurn + 1 - group_); }
  // To this warpgroup's products.
  __device__ void publish_shared_writes() const {
    fence_shared_for_copies();
    meet<kGroupThreads>(kOwnGroup + group_);
  }

  __device__ void start_loading_queries() const {
    const int chunk = lane_index() % kChunks;
#pragma unroll
    for (int i = lane_index() / kChunks; i < 16; i += kWarpSize / kChunks) {
      const int index = warp_index() * 16 + i;
      copy_async(
          box_address(queries_ + chunk / 8 * Sizes::kQueryBoxBytes, index % kGroupRows, chunk % 8),
          Query::of(attention_, piece_.queries, index).values<T>(attention_) + chunk * 8, 16);
    }
  }

  // By any of the item's queries.
  __device__ int first_seen_key() const {
    int first = piece_.end;
#pragma unroll
    for (int i = 0; i < kPromptQueries; i += kWarpSize) {
      const int row = Query::of(attention_, piece_.queries, i + lane_index()).row;
      first = min(first, attention_.visible[row].begin);
    }
    return __reduce_min_sync(kAllLanes, first);
  }

  // Outside the keys that are seen a page may hold anything, and zero times NaN is NaN, so those
  // values are cleared. Each warpgroup does that for itself, and so need not wait for the other.
  __device__ void await_tile(int tile, const KeyRange& seen) const {
    ring_.landed().wait(ring_.lap);
    const int first_key = piece_.begin + tile * kTileKeys;
    if (seen.covers(first_key, kTileKeys)) return;
    const int chunk = thread_index() % kChunks;
#pragma unroll 4
    for (int key = thread_index() % kGroupThreads / kChunks; key < kTileKeys;
         key += kGroupThreads / kChunks) {
      const std::uint32_t block = ring_.slot() + key / kHopperBoxTokens * Sizes::kBoxBytes +
                                  (chunk / 8 * 2 + 1) * Sizes::kBlockBytes;
      if (!seen.covers(first_key + key, 1)) {
        *static_cast<uint4*>(
            __cvta_shared_to_generic(box_address(block, key % kHopperBoxTokens, chunk % 8))) = {};
      }
    }
    publish_shared_writes();
  }

  __device__ __forceinline__ void start_scoring(float4 (&scores)[kTileKeys / 8]) const {
    const SharedMatrix queries(queries_);
    const SharedMatrix keys(ring_.slot(), Sizes::kBoxBytes);
    pin_sums<kTileKeys>(scores);
    open_products();
    start_box_product<T, kTileKeys>(scores, queries, keys, false);
    if constexpr (Sizes::kAcross > 1) {
      start_box_product<T, kTileKeys>(scores, queries.after(Sizes::kQueryBoxBytes),
                                      keys.after(2 * Sizes::kBlockBytes));
    }
    commit_products();
  }

  __device__ __forceinline__ void start_adding_values(std::uint32_t slot,
                                                      const uint4 (&weights)[kTileKeys / 16],
                                                      float4 (&sums)[kSize / 8]) const {
    const SharedMatrix values(slot + Sizes::kBlockBytes, Sizes::kBoxBytes, 2 * Sizes::kBlockBytes);
    pin_sums<kSize>(sums);
    open_products();
#pragma unroll
    for (int i = 0; i < kTileKeys / 16; ++i)
      start_product<T, kSize>(sums, weights[i], values.after(2 * i * Sizes::kBoxBytes));
    commit_products();
  }

  const Attention& attention_;
  const Piece& piece_;
  Ring<kSize> ring_;
  int group_;
  std::uint32_t queries_;
};

#endif

template <typename T, int kSize>
__global__ void __launch_bounds__(kThreads, 1)
    hopper_prompt_kernel([[maybe_unused]] const __grid_constant__ TensorMap pages,
                         [[maybe_unused]] const __grid_constant__ Attention attention) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char memory[];
  __shared__ std::uint64_t barriers[2 * kSlots];
  const Ring<kSize> ring{{}, kept_shared_address(memory), kept_shared_address(barriers)};
  const int warp = uniform_warp_index();
  if (warp == kGroups * kGroupWarps) prefetch_map(pages);
  if (thread_index() < kSlots) {
    const Ring<kSize> mine{{}, ring.memory, ring.barriers, thread_index()};
    mine.landed().initialise(1);
    mine.free().initialise(kGroups * kGroupWarps);
    fence_shared_for_copies();
  }
  let_next_launch_start();
  wait_for_previous_launch();
  const Piece piece = attention.pieces[block_index()];
  if (piece.queries.count == 0) return;
  __syncthreads();
  if (warp >= kGroups * kGroupWarps) {
    give_up_registers();
    if (warp == kGroups * kGroupWarps) load_tiles(attention, pages, piece, ring);
  } else {
    take_up_registers();
    GroupAttention<T, kSize>(attention, piece, ring).run();
  }
#else
  __trap();
#endif
}

template <int kSize>
GpuCode attention_code(const Rank& rank, const Attention& attention, const TensorView& pages,
                       int blocks) {
  return for_element(attention.dtype, [&](auto element) {
    return deferred_kernel_code(rank, hopper_prompt_kernel<decltype(element), kSize>,
                                {dim3(blocks), kThreads, Layout<kSize>::kBytes}, [=](bool has_tma) {
                                  return std::tuple(map_tensor(pages, has_tma), attention);
                                });
  });
}

}  // namespace

GpuCode hopper_prompt_on_gpu(const Rank& rank, const Attention& attention, const TensorView& pages,
                             int blocks) {
  return attention.kv.shape.head_size == 64 ? attention_code<64>(rank, attention, pages, blocks)
                                            : attention_code<128>(rank, attention, pages, blocks);
}

}  // namespace draftgraph::kernels
