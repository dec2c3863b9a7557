// One block's part of W2 x W1[token], for a segment of the vocabulary and up to 8 sequences.
//
// A chain multiplies by the same W2 at every position, so a block that has only one segment keeps
// what it can of it. Of the nine tiles that it gets on an H100, two stay in shared memory and three
// in registers. The other four go round a ring, whose first slots refill while the blocks agree on
// a token. What is then left to fetch is little enough to stay in L2.
#pragma once

#include "gemm/tile_sums.cuh"
#include "sampling/select.hpp"

namespace draftgraph::kernels {

inline constexpr int kHeldTiles = 3;
inline constexpr int kHeldSlices = 4;  // of kBoxWidth; a deeper W2 is not kept
inline constexpr int kSlotSlices = 2;  // a ring's slot holds this many boxes
inline constexpr int kMaxBiasSlots = 4;
// A segment's last, which L2 is asked to keep. More do not fit.
inline constexpr int kStayingBoxes = 10;
inline constexpr int kBiasBoxBytes = kReductionTile * kBoxRowBytes;
inline constexpr int kLatentBoxBytes = kBiasRows * kBoxRowBytes;
inline constexpr int kLogitStride = kMaxSegmentTiles * kReductionTile + 4;  // padded for the banks

// A segment's tiles are kept in shared memory, held in registers, or streamed, in that order.
struct BiasPlan {
  TensorMap w2;
  int slices = 0;
  int kept_tiles = 0;
  int first_streamed = 0;
  int tiles = 0;
  int slots = 0;

  // Shared memory has the kept boxes, the ring, and then the latents.
  DRAFTGRAPH_PORTABLE int ring_offset() const { return kept_tiles * slices * kBiasBoxBytes; }
  DRAFTGRAPH_PORTABLE int latents_offset() const {
    return ring_offset() + slots * kSlotSlices * kBiasBoxBytes;
  }
  DRAFTGRAPH_PORTABLE int bytes() const { return latents_offset() + slices * kLatentBoxBytes; }
};

// The order in which a block passes through its segments.
struct BiasPasses {
  int positions;
  int segments;
  int groups;  // of sequences
};

// All threads make every call.
template <typename T>
class MarkovBias {
 public:
  // Takes up what is kept, and fills the ring. It reads nothing but weights.
  __device__ MarkovBias(const BiasPlan& plan, const BiasPasses& passes, char* memory)
      : plan_(plan),
        passes_(passes),
        memory_(kept_shared_address(memory)),
        barriers_(kept_shared_address(barriers())) {
    if (plan.slices == 0) return;
    if (thread_index() <= plan.slots) landed(thread_index()).initialise(1);
    if (thread_index() == 0) *cursor() = {.segment = block_index(), .tile = plan.kept_tiles};
    fence_shared_for_copies();
    __syncthreads();
    if (is_loader_) {
      for (int slot = 0; slot < plan.slots; ++slot) refill(slot);
      for (int box = 0; box < plan.kept_tiles * plan.slices; ++box) {
        copy_box(memory_ + box * kBiasBoxBytes, plan.w2,
                 corner(block_index(), box / kHeldSlices, box % kHeldSlices), landed(plan.slots),
                 evict_first_policy());
      }
      arrive_after_copies(landed(plan.slots), plan.ring_offset());
    }
#pragma unroll
    for (int i = 0; i < kHeldTiles * kHeldSlices; i += kSlotSlices) {
      if (plan.kept_tiles + i / kHeldSlices >= plan.first_streamed) break;
      take_slot([&](int box, std::uint32_t address) {
        held_[i + box] = WarpWeights::load(address, thread_index());
      });
    }
    landed(plan.slots).wait(0);
  }

  // Synchronize before add_to().
  __device__ void load_latents(const Operands& markov, const int* tokens, int rows) const {
    const int row = warp_index();
    for (int chunk = lane_index(); chunk < plan_.slices * 8; chunk += kWarpSize) {
      const int bytes = row < rows ? max(0, min(16, 2 * (markov.depth - chunk * 8))) : 0;
      copy_async(
          box_address(latents(chunk / 8), row, chunk % 8),
          markov.input.row<const T>(bytes > 0 ? tokens[row] : 0) + (bytes > 0 ? chunk * 8 : 0),
          bytes);
    }
  }

  // `logits` is [rows][kLogitStride]. While the ring refills, use(n, is_last_turn) may work on the
  // first n tiles, which is one more each time.
  template <typename Use>
  __device__ __forceinline__ void add_to(float* logits, int rows, const Use& use) {
    if (plan_.slices == 0) return;
    const int thread = thread_index();
    const int row = thread % 4 * 2;
    float* mine = logits + (row * kLogitStride + thread / kWarpSize * 16 + thread % kWarpSize / 4);
    const auto add_tile = [&](int tile, const Sums& sums) {
      float* to = mine + std::ptrdiff_t{tile} * kReductionTile;
      const float4& four = sums.group[0];
      if (row < rows) {
        to[0] += four.x;
        to[8] += four.z;
      }
      if (row + 1 < rows) {
        to[kLogitStride] += four.y;
        to[kLogitStride + 8] += four.w;
      }
    };
    int usable = 0;
#pragma unroll 1
    for (int tile = plan_.first_streamed; tile == plan_.first_streamed || tile < plan_.tiles;
         ++tile) {
      if (tile < plan_.tiles) {
        Sums sums;
#pragma unroll 1
        for (int slice = 0; slice < plan_.slices; slice += kSlotSlices) {
          take_slot([&](int box, std::uint32_t address) {
            sums.add(WarpWeights::load(address, thread), latents(slice + box), thread);
          });
          const int slices_left = (plan_.tiles - tile) * plan_.slices - slice - kSlotSlices;
          if (tile > plan_.first_streamed && slices_left > 0)
            use(min(tile, ++usable), slices_left == kSlotSlices);
        }
        add_tile(tile, sums);
      }
      // What the block has fills the time that the ring takes to refill.
      if (tile == plan_.first_streamed) multiply_resident(thread, add_tile);
    }
  }

 private:
  using Sums = TileSums<T, kBiasRows>;

  // The next box to fetch. Only the loader needs it, and registers are scarce.
  struct Cursor {
    int position;
    int segment;
    int group;
    int tile;
    int slice;
  };
  __device__ static Cursor* cursor() {
    __shared__ Cursor next;
    return &next;
  }
  __device__ static std::uint64_t* barriers() {
    __shared__ std::uint64_t words[kMaxBiasSlots + 1];  // the last is for the kept boxes
    return words;
  }
  __device__ Mbarrier landed(int slot) const { return {barriers_ + slot * 8}; }

  __device__ std::uint32_t ring(int slot) const {
    return memory_ + plan_.ring_offset() + slot * kSlotSlices * kBiasBoxBytes;
  }
  __device__ std::uint32_t latents(int slice) const {
    return memory_ + plan_.latents_offset() + slice * kLatentBoxBytes;
  }
  __device__ BoxCorner corner(int segment, int tile, int slice) const {
    return {(segment * plan_.tiles + tile) * kReductionTile, slice * kBoxWidth};
  }

  __device__ void refill(int slot) const {
    Cursor at = *cursor();
    if (at.tile == plan_.tiles || at.position == passes_.positions) return;
    const bool stays = (plan_.tiles - at.tile) * plan_.slices - at.slice <= kStayingBoxes;
#pragma unroll
    for (int box = 0; box < kSlotSlices; ++box) {
      copy_box(ring(slot) + box * kBiasBoxBytes, plan_.w2,
               corner(at.segment, at.tile, at.slice + box), landed(slot),
               stays ? evict_normal_policy() : evict_first_policy());
    }
    arrive_after_copies(landed(slot), kSlotSlices * kBiasBoxBytes);
    const auto wraps = [](int& value, int step, int end, int first) {
      value += step;
      if (value < end) return false;
      value = first;
      return true;
    };
    if (wraps(at.slice, kSlotSlices, plan_.slices, 0) &&
        wraps(at.tile, 1, plan_.tiles, plan_.first_streamed) &&
        wraps(at.group, 1, passes_.groups, 0) &&
        wraps(at.segment, block_count(), passes_.segments, block_index())) {
      ++at.position;
    }
    __syncwarp();
    if (lane_index() == 0) *cursor() = at;
    __syncwarp();
  }

  // Calls read(box in the slot, its address).
  template <typename Read>
  __device__ void take_slot(const Read& read) {
    landed(slot_).wait(lap_);
#pragma unroll
    for (int box = 0; box < kSlotSlices; ++box) read(box, ring(slot_) + box * kBiasBoxBytes);
    __syncthreads();
    if (is_loader_) refill(slot_);
    if (++slot_ == plan_.slots) {
      slot_ = 0;
      lap_ ^= 1;
    }
  }

  template <typename AddTile>
  __device__ void multiply_resident(int thread, const AddTile& add_tile) const {
#pragma unroll
    for (int i = 0; i < kHeldTiles; ++i) {
      if (plan_.kept_tiles + i >= plan_.first_streamed) break;
      Sums sums;
#pragma unroll
      for (int slice = 0; slice < kHeldSlices; ++slice)
        sums.add(held_[i * kHeldSlices + slice], latents(slice), thread);
      add_tile(plan_.kept_tiles + i, sums);
    }
#pragma unroll 1
    for (int tile = 0; tile < plan_.kept_tiles; ++tile) {
      Sums sums;
#pragma unroll
      for (int slice = 0; slice < kHeldSlices; ++slice) {
        const std::uint32_t box = memory_ + (tile * kHeldSlices + slice) * kBiasBoxBytes;
        sums.add(WarpWeights::load(box, thread), latents(slice), thread);
      }
      add_tile(tile, sums);
    }
  }

  const BiasPlan& plan_;
  BiasPasses passes_;
  std::uint32_t memory_;
  std::uint32_t barriers_;
  bool is_loader_ = uniform_warp_index() == 1;
  int slot_ = 0;
  std::uint32_t lap_ = 0;
  WarpWeights held_[kHeldTiles * kHeldSlices] = {};
};

}  // namespace draftgraph::kernels
