#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "draftgraph/export.hpp"
#include "draftgraph/swap_space.hpp"
#include "draftgraph/tensor.hpp"

namespace draftgraph {

enum class Tier : std::uint8_t { Host, Device };

// A block is [layers, outer, page_size, inner], and holds `page_size` positions.
struct BlockShape {
  int layers = 1;
  int outer = 2;
  int page_size = 16;
  int inner = 0;
  ElementType type;
};

struct BlockManagerOptions {
  BlockShape shape;
  int host_blocks = 0;  // a tier with none does not exist
  int device_blocks = 0;
  std::optional<SwapSpace> space;  // for the device's pool, if that is to sleep
};

// A hold on one block, which may outlive its manager. The block is let go with the last copy, so
// keep one until the work that uses it has run, or is ahead of the next user's in their stream.
class DRAFTGRAPH_API Block {
 public:
  Tier tier() const noexcept { return tier_; }
  // Its place in the tier's pool, which is what block tables name.
  int pool_index() const noexcept { return index_; }
  // [1, layers, outer, page_size, inner], and the same with one layer. Both hold the block.
  Tensor tensor() const;
  Tensor layer(int layer) const;

 private:
  friend class BlockManager;
  struct DRAFTGRAPH_HIDDEN Hold;
  explicit Block(std::shared_ptr<Hold> hold);

  std::shared_ptr<Hold> hold_;
  // Repeated from that: a cache miss for each block would add a tenth to the time of their copy.
  const void* manager_;
  int index_;
  Tier tier_;
};

// Accepted tokens, from the start of a context.
struct Prefix {
  std::string_view identity;  // of all that their K and V depend on: target, drafter, adapter
  std::span<const std::int32_t> tokens;
  int lookahead = 0;  // how many later tokens a position depends on too; 1 for EAGLE
};

struct Lease {
  std::vector<Block> blocks;  // on the device
  int cached_tokens = 0;      // the blocks that hold these may be shared, so do not write them
};

struct TierCounts {
  int free = 0;
  int cached = 0;  // held by nobody, and kept for their prefix until the room is needed
  int held = 0;

  bool operator==(const TierCounts&) const = default;
};

struct BlockCounts {
  TierCounts host;
  TierCounts device;
  std::uint64_t evicted = 0;  // to the host, so far
  std::uint64_t restored = 0;

  bool operator==(const BlockCounts&) const = default;
};

// Pools of KV blocks on a device and in pinned host memory, with a cache of prefixes across both.
// Thread-safe, and deterministic, so ranks that make the same calls hold the same blocks.
//
// A call that has blocks to move does so on its `stream`, and waits for that. One that finds no
// room waits for its `patience`, and then throws OutOfMemory, having changed nothing.
class DRAFTGRAPH_API BlockManager {
 public:
  using Patience = std::chrono::milliseconds;

  // The pools start zeroed.
  BlockManager(Rank& rank, const BlockManagerOptions& options);

  // Evicts cached blocks if it must, the least recently used first, and to the host if it can.
  std::vector<Block> allocate(Tier tier, int count, StreamView stream, Patience patience = {});
  // `count` blocks for a context, starting with as much of `prefix` as is cached in either tier.
  Lease lease(const Prefix& prefix, int count, StreamView stream, Patience patience = {});
  bool has_room(const Prefix& prefix, int count) const;
  // Says that `blocks`, from the first, hold `prefix`. The full ones can be found from now on.
  void publish(const Prefix& prefix, std::span<const Block> blocks);
  void forget_prefixes();

  // Each list is of one tier. No block may be written twice, or both read and written.
  void copy(std::span<const Block> from, std::span<const Block> to, StreamView stream);

  BlockCounts counts() const;
  // All blocks of a tier, block_stride() bytes apart.
  Buffer pool(Tier tier) const;
  std::size_t block_stride() const noexcept;

 private:
  friend class Block;
  class DRAFTGRAPH_HIDDEN RollCall;
  class DRAFTGRAPH_HIDDEN State;

  std::vector<Block> hold(Tier tier, const std::vector<int>& indices) const;

  std::shared_ptr<State> state_;
};

}  // namespace draftgraph
