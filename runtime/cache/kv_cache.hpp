#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cache/lent_pages.hpp"
#include "draftgraph/block_manager.hpp"
#include "rows/slot_contexts.hpp"

namespace draftgraph {

// The positions in a block of a cache's own pool.
inline constexpr int kBlockTokens = 16;

struct KvCapacity {
  int slots = 0;
  int max_context = 0;  // positions of one slot
  int tokens = 0;       // positions of all slots; more than they can use is not allocated
  // If set, the pages and their tables are a server's, and each page holds this many positions.
  int lent_page_tokens = 0;
  int host_tokens = 0;  // for evicted blocks
  // Of each block, for another model's page. Both are then cached, moved and evicted together.
  int guest_elements = 0;
};

constexpr int pages_for(int positions) { return (positions - 1) / kBlockTokens + 1; }

struct SlotSize {
  int slot = 0;
  int blocks = 0;
};

// A rank's paged K and V and its slots. The block tables follow its BlockManager, or are lent.
class KvCache {
 public:
  // Collective. Its pool comes from `space`.
  KvCache(Rank& rank, const SwapSpace& space, DType dtype, std::vector<CachedLayer> layers,
          const KvCapacity& capacity);

  // Of its own pool, given its capacity.
  static int pool_tokens(const KvCapacity& capacity);

  const kernels::CacheSpec& spec() const noexcept { return contexts_.cache; }
  const PageLayout& layout() const noexcept { return layout_; }
  DType dtype() const noexcept { return dtype_; }
  const kernels::SlotContexts& contexts() const noexcept { return contexts_; }
  BlockManager& blocks() noexcept { return blocks_; }
  // [blocks, the guest's elements], and the table that names them.
  Matrix guest_pages() const;
  const Matrix& block_table() const noexcept { return own_table_; }

  // Until borrow(), such a cache has one page, which no table names.
  bool is_lent() const noexcept { return contexts_.is_lent; }
  bool awaits_pages() const noexcept { return is_lent() && contexts_.attachments == 0; }
  int slots() const noexcept { return static_cast<int>(held_.size()); }
  int max_context() const noexcept { return max_context_; }
  // For pages of that size, or with 0 for those that it has.
  PageTerms page_terms(int page_tokens = 0) const {
    return {rank_, page_tokens != 0 ? PageLayout(layout_.layers(), page_tokens) : layout_, dtype_,
            slots()};
  }
  // They have passed check_pages(). Every slot must be free. It waits for the rank's stream.
  void borrow(const LayerPages& pages);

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
  Matrix whole_pool() const;
  void use_pages(const LayerPages& pages);
  BlockManagerOptions describe_blocks(const SwapSpace& space, const KvCapacity& capacity) const;
  // Returns the positions to make room for.
  int check_addition(int slot, int positions) const;
  kernels::SlotWords words_of(int slot) const;
  // Throws for a free slot.
  std::vector<Block>& blocks_of(int slot);
  void occupy(StreamView stream, int slot, int length, std::vector<Block> blocks);

  Rank& rank_;
  int max_context_;
  DType dtype_;
  PageLayout layout_;
  int guest_elements_;
  kernels::SlotContexts contexts_;
  BlockManager blocks_;
  std::vector<std::optional<std::vector<Block>>> held_;  // by slot; nothing for a free one
  // borrow() keeps it, since freeing it would wait for the device, and so perhaps for a peer.
  Matrix own_table_;
};

}  // namespace draftgraph
