// A warp's all-gather with the matching warp of every other rank.
//
// Each 8-byte word carries 4 bytes of data and the channel's epoch, and is written and read with
// one relaxed system-scope access. A reader that sees the epoch has therefore seen the data, and no
// fence or barrier is needed. Epochs are counted on the device, so replays need no host update.
// Odd and even epochs use separate slots: a rank can post epoch e + 2 only after collecting e + 1
// from every peer, which each peer posted after it had finished reading e.
#pragma once

#include "device/deadline.cuh"

namespace draftgraph::kernels {

template <typename V>
struct Words {
  static constexpr int kCount = sizeof(V) / 4;
  static_assert(sizeof(V) % 4 == 0 && kCount * kWarpSize <= kChannelWords);
  std::uint32_t at[kCount];
};

// Sends each lane's value to every rank, this one too.
template <typename V>
__device__ void post(const Mailbox& box, int channel, const V& value) {
  const std::uint32_t epoch = box.epochs[channel] + 1;
  __syncwarp();
  if (lane_index() == 0) box.epochs[channel] = epoch;
  __syncwarp();
  Words<V> words;
  memcpy(words.at, &value, sizeof(V));
  for (int peer = 0; peer < box.world_size; ++peer) {
    std::uint64_t* slot = box.inboxes[peer] + box.slot(epoch, box.rank, channel) + lane_index();
    for (int i = 0; i < Words<V>::kCount; ++i, slot += kWarpSize) {
      SystemAtomic<std::uint64_t>(*slot).store(std::uint64_t{epoch} << 32 | words.at[i],
                                               cuda::memory_order_relaxed);
    }
  }
}

// The value that the same lane of `source` posted, or zeros after a missed deadline.
template <typename V>
__device__ V collect(const Mailbox& box, int channel, int source) {
  const std::uint32_t epoch = box.epochs[channel];
  std::uint64_t* slot = box.inboxes[box.rank] + box.slot(epoch, source, channel) + lane_index();
  Words<V> words;
  const auto read_words = [&] {
    bool arrived = true;
    std::uint64_t* next = slot;
    for (int i = 0; i < Words<V>::kCount; ++i, next += kWarpSize) {
      const std::uint64_t word =
          SystemAtomic<std::uint64_t>(*next).load(cuda::memory_order_relaxed);
      arrived &= word >> 32 == epoch;
      words.at[i] = static_cast<std::uint32_t>(word);
    }
    return arrived;
  };
  if (!spin_until(box.deadline, source + 1, read_words,
                  [](std::uint32_t status) { return status != 0; })) {
    words = {};
  }
  __syncwarp();
  V value;
  memcpy(&value, words.at, sizeof(V));
  return value;
}

// Folds what the ranks posted, in rank order, so that every rank gets the same bits.
template <typename V, typename Fold>
__device__ V collect_all(const Mailbox& box, int channel, const Fold& fold) {
  V whole = collect<V>(box, channel, 0);
  for (int source = 1; source < box.world_size; ++source) {
    fold(whole, collect<V>(box, channel, source));
  }
  return whole;
}

template <typename V, typename Fold>
__device__ V across_ranks(const Mailbox& box, int channel, const V& mine, const Fold& fold) {
  if (!box.has_peers()) return mine;
  post(box, channel, mine);
  return collect_all<V>(box, channel, fold);
}

}  // namespace draftgraph::kernels
