#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "draftgraph/export.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph {

enum class Contents : std::uint8_t {
  Changing,    // copied to the host at every sleep
  Constant,    // at the first only
  Disposable,  // zeros after a wake
};

// Device memory that can be given back and had again at the same addresses, so that graphs stay
// valid. Peers and NCCL must not be given it. Copies of this share one space.
class DRAFTGRAPH_API SwapSpace {
 public:
  // Without `pin_host_memory` the host's copies are pageable, and slower to move.
  explicit SwapSpace(Rank& rank, bool pin_host_memory = true);

  // Zeroed. Small buffers share their memory, which is freed with the last of them.
  Buffer allocate(std::size_t bytes, Purpose purpose = Purpose::Weights,
                  Contents contents = Contents::Changing) const;
  // For a pool. Each sleep asks `in_use` which slices of it to keep; the rest become zeros.
  Buffer allocate_pool(std::size_t bytes, Purpose purpose,
                       std::function<std::vector<Buffer>(const Buffer&)> in_use) const;

  // Both are collective, wait for the device, and change nothing if repeated. If one fails on any
  // rank, it has happened on none. Launches and replays that use the memory are refused in between.
  void sleep() const;
  void wake() const;
  bool is_asleep() const noexcept;

 private:
  friend struct SwapProbe;
  class DRAFTGRAPH_HIDDEN State;
  std::shared_ptr<State> state_;
};

}  // namespace draftgraph
