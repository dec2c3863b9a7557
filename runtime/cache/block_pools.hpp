#pragma once

#include <array>

#include "core/copy.hpp"
#include "draftgraph/block_manager.hpp"

namespace draftgraph {

// The memory of a BlockManager's tiers, and the copies between them. Thread-safe.
class BlockPools {
 public:
  // `holds_data` says which of the device's blocks a sleep must keep.
  BlockPools(Rank& rank, const BlockManagerOptions& options,
             const std::function<std::vector<bool>()>& holds_data);

  const BlockShape& shape() const noexcept { return shape_; }
  std::size_t block_bytes() const noexcept { return block_bytes_; }
  std::size_t stride() const noexcept { return stride_; }
  // Throws for a tier that does not exist.
  const Buffer& memory(Tier tier) const;

  // Throws if blocks cannot be moved on `stream`.
  void expect_can_move(StreamView stream) const;
  // Throws if there are two tiers, and the device's is asleep.
  void expect_can_evict() const;
  // Waits for the stream, if there are any.
  void move(StreamView stream, Tier to, Tier from, std::span<const kernels::BlockMove> moves,
            bool swaps = false) const;

 private:
  std::shared_ptr<Rank> rank_;
  BlockShape shape_;
  std::size_t block_bytes_;
  std::size_t stride_;
  std::array<Buffer, 2> memory_;
};

std::string_view name_of(Tier tier);

}  // namespace draftgraph
