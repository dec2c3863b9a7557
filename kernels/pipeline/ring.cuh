// The ring of shared-memory slots through which a pipeline's data flows, and the roles of its
// warps.
#pragma once

#include "core/tma.cuh"

namespace draftgraph::kernels {

inline constexpr int kMathWarps = 8;
inline constexpr int kMathThreads = kMathWarps * kWarpSize;
inline constexpr int kEarlyLoader = kMathWarps;     // loads what no stage writes, far ahead
inline constexpr int kLateLoader = kMathWarps + 1;  // loads what the stages before have written
inline constexpr int kPrefetcher = kMathWarps + 2;  // goes on into L2 while the ring is full
inline constexpr int kPipelineWarps = kMathWarps + 3;

// A slot holds this much of a weight or of K and V, and then a product's matching input.
inline constexpr int kSlotStreamBytes = 16 * 1024;
inline constexpr int kMaxSlots = 13;

inline constexpr int kMostInFlight = 4;
// The prefetcher leads by no more than L2 keeps, and stops this long after the ring was last full:
// a stream that goes through L2 twice is slower than one that is fetched directly.
inline constexpr int kMostPrefetched = 12;
inline constexpr int kLongestPrefetchRun = 44;

struct RingShape {
  int slots = 0;
  int slot_bytes = 0;
  // Loads in flight lengthen the queues that every barrier and epilogue waits in. So the early
  // loader has kMostInFlight only while the math warps are close behind it, and otherwise this
  // many.
  int in_flight_when_ahead = 0;
  // From one prefetch to the next, since nothing tells when one has landed. Zero is none at all.
  std::uint32_t prefetch_cycles = 0;
};

struct RingBarriers {
  std::uint64_t early[kMaxSlots];
  std::uint64_t late[kMaxSlots];
  std::uint64_t free[kMaxSlots];
  int progress;  // twice the slots that the early loader has begun, plus one if it waits for room

  __device__ void initialise(int slot) {
    Mbarrier{shared_address(&early[slot])}.initialise(1);
    Mbarrier{shared_address(&late[slot])}.initialise(1);
    Mbarrier{shared_address(&free[slot])}.initialise(kMathWarps);
    if (slot == 0) progress = 0;
    fence_shared_for_copies();
  }
};

// One warp's place in the ring. Every warp passes through every slot, in order.
class Ring {
 public:
  __device__ Ring(const RingShape& shape, const void* slots, RingBarriers& barriers)
      : shape_(shape),
        slots_(kept_shared_address(slots)),
        barriers_(kept_shared_address(&barriers)),
        progress_(barriers.progress) {}

  // Whether this loader should fetch the next slot's boxes. Either way, end_fill() follows.
  __device__ bool begin_fill(int loader) {
    if (loader == kPrefetcher) return should_prefetch();
    if (loader == kEarlyLoader) pace_early_loader();
    free().wait(lap_ ^ 1);
    if (loader == kEarlyLoader && first_lane_) progress_ = 2 * (passed_ + 1);
    return true;
  }
  template <typename Corner>
  __device__ void fetch(int loader, std::uint32_t offset, const TensorMap& map,
                        const Corner& corner, std::uint64_t policy) const {
    if (loader == kPrefetcher) {
      prefetch_box(map, corner, policy);
    } else {
      copy_box(slot() + offset, map, corner, landed(loader), policy);
    }
  }
  // For a loader that fills the slot itself, with copy_async().
  __device__ std::uint32_t slot() const { return slots_ + index_ * shape_.slot_bytes; }
  __device__ void await_async_copies(int loader) const {
    landed(loader).await_async_copies();
    __syncwarp();
  }

  __device__ void end_fill(int loader, int bytes) {
    if (loader != kPrefetcher) arrive_after_copies(landed(loader), bytes);
    ++passed_;
    advance();
  }

  // Calls read(slot).
  template <typename Read>
  __device__ __forceinline__ void drain(const Read& read) {
    wait_for_both(early(), late(), lap_);
    read(slot());
    __syncwarp();
    if (first_lane_) free().arrive();
    advance();
  }

 private:
  static constexpr std::uint32_t kEarly = offsetof(RingBarriers, early);
  static constexpr std::uint32_t kLate = offsetof(RingBarriers, late);
  static constexpr std::uint32_t kFree = offsetof(RingBarriers, free);

  __device__ Mbarrier barrier(std::uint32_t array, int index) const {
    return {barriers_ + array + index * 8};
  }
  __device__ Mbarrier early() const { return barrier(kEarly, index_); }
  __device__ Mbarrier late() const { return barrier(kLate, index_); }
  __device__ Mbarrier free() const { return barrier(kFree, index_); }
  __device__ Mbarrier landed(int loader) const { return loader == kEarlyLoader ? early() : late(); }

  __device__ void pace_early_loader() const {
    const auto is_over = [&](std::uint32_t array, int back) {
      const int index = index_ - back;
      return barrier(array, index < 0 ? index + shape_.slots : index)
          .is_over(index < 0 ? lap_ ^ 1 : lap_);
    };
    for (bool may_load = false; !may_load;) {
      const bool few_in_flight = is_over(kEarly, shape_.in_flight_when_ahead);
      const bool needed_soon =
          is_over(kFree, min(kMostInFlight + shape_.in_flight_when_ahead - 1, shape_.slots));
      may_load =
          is_over(kEarly, min(kMostInFlight, shape_.slots)) && (few_in_flight || needed_soon);
    }
    if (!free().is_over(lap_ ^ 1) && first_lane_) progress_ = 2 * passed_ + 1;
  }

  // False once the early loader has got to this slot itself.
  __device__ bool should_prefetch() {
    for (;; __nanosleep(32)) {
      const int progress = __shfl_sync(kAllLanes, progress_, 0);
      const int begun = progress / 2;
      if (passed_ < begun) return false;
      const bool stalled = progress % 2 == 1;
      if (stalled) run_end_ = begun + kLongestPrefetchRun;
      const auto now = __shfl_sync(kAllLanes, static_cast<std::uint32_t>(clock()), 0);
      if ((stalled || passed_ > begun) && passed_ < min(run_end_, begun + kMostPrefetched) &&
          now - last_prefetch_ >= shape_.prefetch_cycles) {
        last_prefetch_ = now;
        return true;
      }
    }
  }

  __device__ void advance() {
    if (++index_ < shape_.slots) return;
    index_ = 0;
    lap_ ^= 1;
  }

  RingShape shape_;
  std::uint32_t slots_;
  std::uint32_t barriers_;
  volatile int& progress_;
  bool first_lane_ = lane_index() == 0;
  int passed_ = 0;
  int run_end_ = 0;
  std::uint32_t last_prefetch_ = 0;
  int index_ = 0;
  std::uint32_t lap_ = 0;
};

}  // namespace draftgraph::kernels
