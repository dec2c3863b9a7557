// A warp's all-gather with the matching warp of every other rank.
//
// Each 8-byte word carries 4 bytes of data and the channel's epoch. Epochs are counted on the
// device, so replays need no host update. One card cannot test the ordering, so here is why it
// needs no fence, in the terms of PTX's memory consistency model:
//
// 1. Every access to an inbox, while peers may use it, is relaxed, of system scope, and of one
//    whole aligned word. So any two are morally strong, on whichever devices: they do not race, and
//    a read returns all of one write. A reader that sees the epoch has the data, and uses nothing
//    else that the sender wrote. CUDA promises this between cards only where the link has native
//    atomics, as NVLink does. Over PCIe it rests on an aligned 8-byte store arriving whole, as
//    NCCL's low-latency protocol does. No read-modify-write crosses the link.
// 2. Only one rank writes a word. Its writes of epochs e and e + 2 are in program order, or apart
//    by a grid barrier (release and acquire) or a kernel boundary. Coherence follows that causality
//    order, so the older never replaces the newer.
// 3. A word of epoch e is not replaced before it is read. Odd and even epochs have separate slots,
//    and a rank posts e + 2 only after reading each peer's e + 1, which that peer posted only after
//    its reads had returned e. Each "after" is one of those barriers, or a store that depends on a
//    loop's exit. Reading e + 2 in place of e would close a cycle of dependencies and
//    communication, which the no-thin-air axiom forbids.
// 4. The host zeroes an inbox only while no rank's kernel uses it, and the ranks meet before any
//    does.
// 5. A rank that has given up posts nothing more. Giving up stores the status or has read it, and
//    whatever is computed from the zeros is ordered after that as in 2, so it is never sent.
//
// An epoch has 32 bits, so a word left alone for exactly 2^32 exchanges would pass for a new one.
#pragma once

#include "exchange/deadline.cuh"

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
  const int receivers = current_status(box.deadline) == 0 ? box.world_size : 0;
  __syncwarp();
  if (lane_index() == 0) box.epochs[channel] = epoch;
  __syncwarp();
  Words<V> words;
  memcpy(words.at, &value, sizeof(V));
  for (int peer = 0; peer < receivers; ++peer) {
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
