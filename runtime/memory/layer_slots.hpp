#pragma once

#include <array>
#include <optional>

#include "draftgraph/swap_space.hpp"

namespace draftgraph {

// The two places on the device that a LayerOffload's layers take in turn, and the stream that fills
// them.
class LayerSlots {
 public:
  LayerSlots(Rank& rank, const std::optional<SwapSpace>& space, std::size_t bytes);

  const Buffer& memory_for(int layer) const { return slots_[layer % 2].memory; }
  void fill(Recorder& recorder, int layer, const Buffer& packed);
  void wait(Recorder& recorder, int layer);
  // The layer's slot no longer counts as filled.
  void forget(int layer) noexcept { slots_[layer % 2].layer = -1; }

 private:
  struct Slot {
    Buffer memory;
    Event filled;
    int layer = -1;
  };

  static Slot make_slot(Rank& rank, const std::optional<SwapSpace>& space, std::size_t bytes);

  Rank& rank_;
  std::array<Slot, 2> slots_;
  Event vacated_;
  // None on a shared card, whose ranks share a copy engine: a copy that waits for one rank's layer
  // would hold up the peer that the layer waits for. There a kernel copies, in the rank's stream.
  std::optional<Stream> copies_;
};

}  // namespace draftgraph
