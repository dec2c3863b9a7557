#pragma once

#include <optional>
#include <span>
#include <vector>

#include "draftgraph/block_manager.hpp"
#include "rows/context.hpp"

namespace draftgraph {

// Another model, whose K and V share each block so that both are cached, moved and evicted
// together.
struct KvGuest {
  int elements = 0;  // of one page
  int row_elements = 1;
};

struct KvCapacity {
  int slots = 0;
  int max_context = 0;  // positions of one slot
  int tokens = 0;       // positions of all slots; more than they can use is not allocated
  // If set, the blocks and their tables are a server's, and each block holds this many positions.
  int lent_block_tokens = 0;
  int host_tokens = 0;  // for evicted blocks
  KvGuest guest;
};

constexpr int pages_for(int positions) { return (positions - 1) / kernels::kPageTokens + 1; }

struct SlotSize {
  int slot = 0;
  int blocks = 0;
};

// A rank's paged K and V and its slots. The block tables follow its BlockManager, or are lent.
class KvCache {
 public:
  // Collective. Its pool comes from `space`.
  KvCache(Rank& rank, const SwapSpace& space, DType dtype, const kernels::KvShape& shape,
          const KvCapacity& capacity);

  // Of its own pool, given its capacity.
  static int pool_tokens(const KvCapacity& capacity);

  const kernels::PagedKv& pages() const noexcept { return contexts_.kv; }
  const kernels::SlotContexts& contexts() const noexcept { return contexts_; }
  BlockManager& blocks() noexcept { return blocks_; }
  // [blocks, the guest's elements], for the same tables.
  Matrix guest_pages() const;

  // Until borrow(), such a cache has one block, which no table names.
  bool is_lent() const noexcept { return contexts_.is_stamped; }
  bool awaits_blocks() const noexcept { return is_lent() && stand_in_table_.empty(); }
  int block_elements() const noexcept;
  void borrow(const Matrix& blocks, const Matrix& tables);

  bool has_room(int positions, const Prefix& prefix = {}) const;
  // Unless blocks have been published, these only enqueue. `cached` positions count as inserted.
  void add(StreamView stream, int slot, int positions, int cached = 0);
  // The same, starting with what is cached of `prefix`. Returns how many positions that is.
  int add(StreamView stream, int slot, int positions, const Prefix& prefix);
  // Adds blocks to slots of its own pool, or takes their last away.
  void resize(StreamView stream, std::span<const SlotSize> sizes);
  // Writes a slot's whole table again, in case a failure has cut a change short.
  void restate(StreamView stream, int slot);
  void publish(int slot, const Prefix& prefix);
  void truncate(StreamView stream, int slot, int length);
  void release(StreamView stream, int slot);

 private:
  int block_rows() const noexcept;
  BlockManagerOptions describe_blocks(const SwapSpace& space, const KvCapacity& capacity) const;
  // Returns the positions to make room for.
  int check_addition(int slot, int positions) const;
  kernels::SlotWords words_of(int slot) const;
  // Throws for a free slot.
  std::vector<Block>& blocks_of(int slot);
  void occupy(StreamView stream, int slot, int length, std::vector<Block> blocks);

  Rank& rank_;
  int max_context_;
  KvGuest guest_;
  kernels::SlotContexts contexts_;
  BlockManager blocks_;
  std::vector<std::optional<std::vector<Block>>> held_;  // by slot; nothing for a free one
  // What borrow() has replaced. Freeing it would wait for the device, and so perhaps for a peer.
  Buffer stand_in_table_;
};

}  // namespace draftgraph
