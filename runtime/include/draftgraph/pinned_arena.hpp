#pragma once

#include <memory>

#include "draftgraph/export.hpp"
#include "draftgraph/rank.hpp"
#include "draftgraph/tensor.hpp"

namespace draftgraph {

// Copies of tensors, packed into one page-aligned region of registered host memory. Views keep the
// region and its registration alive.
class DRAFTGRAPH_API PinnedArena {
 public:
  // Copies on the rank's stream, and waits for that.
  PinnedArena(Rank& rank, const Tensors& tensors);

  // Those that are not empty start at multiples of 256 bytes.
  const Tensors& views() const noexcept { return views_; }
  // What the views lie in: the region or, if the driver refused to register one, a pinned
  // allocation.
  Buffer memory() const;
  // Empty after such a refusal.
  Buffer region() const;
  // Waits for the device and unregisters. The host can still read the memory, but launches and
  // replays that use a view are refused. Repeating it is harmless.
  void close() noexcept;

 private:
  struct DRAFTGRAPH_HIDDEN Memory;
  std::shared_ptr<Memory> memory_;
  Tensors views_;
};

}  // namespace draftgraph
