// Attention for a few rows of each of many requests, as a launch of its own. As a stage it would
// fall behind memory, since all of an SM's warps stop together at the start and end of each piece.
// Here an SM has two blocks, so one's loads and arithmetic go on through the other's stops.
//
// In a block one warp loads, and four have 16 queries each. An item of 32 queries leaves them two
// teams, which take its tiles in turn.
#include "attention/attention_plan.hpp"
#include "attention/piece_loads.cuh"
#include "attention/split_merge.cuh"
#include "attention/warp_attention.cuh"
#include "core/gpu_code.cuh"

namespace draftgraph::kernels {
namespace {

constexpr int kWarps = kMostBatchQueries / 16;
constexpr int kSlots = 6;
constexpr int kJoinBarrier = 1;
// The slots, and one more through which two teams join their sums.
constexpr int kSharedBytes = (kSlots + 1) * kSlotStreamBytes;

template <int kSize>
using Tile = KvTile<kSize, stage_tile_keys(kSize)>;

struct Barriers {
  std::uint64_t landed[kSlots];
  std::uint64_t free[kSlots];
};

// A place in the ring. Of two teams, each has every second slot.
class Place {
 public:
  __device__ Place(int index, const char* memory, const Barriers& barriers)
      : memory_(kept_shared_address(memory)),
        barriers_(kept_shared_address(&barriers)),
        index_(index) {}

  __device__ std::uint32_t slot() const { return memory_ + index_ * kSlotStreamBytes; }
  __device__ Mbarrier landed() const { return {barriers_ + index_ * 8}; }
  __device__ Mbarrier free() const { return {landed().address + kSlots * 8}; }
  __device__ std::uint32_t lap() const { return lap_; }
  __device__ void advance(int slots) {
    index_ += slots;
    if (index_ < kSlots) return;
    index_ -= kSlots;
    lap_ ^= 1;
  }

 private:
  std::uint32_t memory_;
  std::uint32_t barriers_;
  int index_;
  std::uint32_t lap_ = 0;
};

// For load_piece().
struct Slots {
  Place place;

  __device__ bool begin(int /*key*/) const {
    place.free().wait(place.lap() ^ 1);
    return true;
  }
  template <typename Corner>
  __device__ void fetch(std::uint32_t offset, const TensorMap& map, const Corner& corner,
                        std::uint64_t policy) const {
    copy_box(slot() + offset, map, corner, place.landed(), policy);
  }
  __device__ static bool gathers() { return true; }
  __device__ std::uint32_t slot() const { return place.slot(); }
  __device__ void await_async_copies() const {
    place.landed().await_async_copies();
    __syncwarp();
  }
  __device__ void end(int bytes) {
    arrive_after_copies(place.landed(), bytes);
    place.advance(1);
  }
};

// `turn` is 0 if the piece's first tile is this team's, and 1 if its second is.
template <typename T, int kSize>
__device__ __forceinline__ void attend_to(const Attention& attention, const Piece& piece, int teams,
                                          int& turn, Place& place, char* memory) {
  constexpr int kKeys = Tile<kSize>::kKeys;
  __shared__ float4 totals[kWarps / 2][8];
  const int member = uniform_warp_index() % (teams == 1 ? kWarps : kWarps / 2);
  WarpAttention<T, Tile<kSize>, kSize> warp(attention, piece.queries, member * 16, 0);
  warp.load_queries();
#pragma unroll 1
  for (int key = piece.begin + turn * kKeys; key < piece.end; key += teams * kKeys) {
    place.landed().wait(place.lap());
    warp.add_tile({place.slot()}, key);
    __syncwarp();
    if (lane_index() == 0) place.free().arrive();
    place.advance(teams);
  }
  if (teams > 1) {
    // The team that began may have had a tile more, so it is the one that goes on at once.
    const bool gives = turn == 0;
    turn ^= ceil_div(max(piece.end - piece.begin, 0), kKeys) % 2;
    float4* words = reinterpret_cast<float4*>(memory + (kSharedBytes - kSlotStreamBytes)) +
                    std::ptrdiff_t{member} * kSize / 8 * kWarpSize;
    meet<kWarps * kWarpSize>(kJoinBarrier);
    if (gives) warp.give(words, totals[member]);
    meet<kWarps * kWarpSize>(kJoinBarrier);
    if (gives) return;
    warp.take(words, totals[member]);
  }
  warp.store(piece.queries.splits > 1 ? piece.queries.place : kNotSplit);
}

template <typename T, int kSize>
__global__ void __launch_bounds__((kWarps + 1) * kWarpSize, kBatchBlocksPerSm)
    batch_attention_kernel(const __grid_constant__ TensorMap pages,
                           const __grid_constant__ Attention attention,
                           const __grid_constant__ GridSync sync) {
  extern __shared__ __align__(1024) char memory[];
  __shared__ Barriers barriers;
  const int warp = uniform_warp_index();
  const int teams = attention.most_queries > kMostBatchQueries / 2 ? 1 : 2;
  if (warp == kWarps && attention.suits_tma) prefetch_map(pages);
  if (thread_index() < kSlots) {
    Mbarrier{shared_address(&barriers.landed[thread_index()])}.initialise(1);
    Mbarrier{shared_address(&barriers.free[thread_index()])}.initialise(kWarps / teams);
    fence_shared_for_copies();
  }
  __syncthreads();
  let_next_launch_start();
  wait_for_previous_launch();
  if (warp == kWarps) {
    Slots slots{{0, memory, barriers}};
    return for_each_piece(attention.pieces, block_index(), [&](const Piece& piece) {
      load_piece<Tile<kSize>>(attention, pages, piece, slots);
    });
  }
  SplitMerger<T, kSize, kWarps> merger(attention, sync);
  int turn = warp * teams / kWarps;
  Place place(turn, memory, barriers);
  for_each_piece(attention.pieces, block_index(), [&](const Piece& piece) {
    attend_to<T, kSize>(attention, piece, teams, turn, place, memory);
  });
  merger.run();
}

template <int kSize>
GpuCode attention_code(const Rank& rank, const Attention& attention, const TensorView& pages,
                       const GridSync& sync) {
  return for_element(attention.dtype, [&](auto element) {
    return deferred_kernel_code(
        rank, batch_attention_kernel<decltype(element), kSize>,
        {dim3(attention.blocks), (kWarps + 1) * kWarpSize, kSharedBytes, true},
        [=](bool has_tma) { return std::tuple(map_tensor(pages, has_tma), attention, sync); });
  });
}

}  // namespace

GpuCode batch_attention_on_gpu(const Rank& rank, const Attention& attention,
                               const TensorView& pages, const GridSync& sync) {
  if (const std::string refusal = attention.kv.shape.gpu_refusal(); !refusal.empty())
    return refused_on_gpu(refusal);
  return attention.kv.shape.head_size <= 64 ? attention_code<64>(rank, attention, pages, sync)
                                            : attention_code<128>(rank, attention, pages, sync);
}

}  // namespace draftgraph::kernels
