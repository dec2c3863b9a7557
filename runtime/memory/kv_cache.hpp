#pragma once

#include <span>
#include <vector>

#include "draftgraph/rank.hpp"
#include "memory/block_manager.hpp"
#include "ops/context.hpp"

namespace draftgraph {

struct KvCapacity {
  int slots = 0;
  int max_context = 0;  // positions of one slot
  int tokens = 0;       // positions of all slots; more than they can use is not allocated
  // If set, the blocks and their tables are a server's, and each block holds this many positions.
  int lent_block_tokens = 0;
};

// A rank's paged K and V and its slots. The block tables follow its BlockManager, or are lent.
class KvCache {
 public:
  // Collective.
  KvCache(Rank& rank, DType dtype, const kernels::KvShape& shape, const KvCapacity& capacity);

  const kernels::PagedKv& pages() const noexcept { return contexts_.kv; }
  const kernels::SlotContexts& contexts() const noexcept { return contexts_; }

  // Until borrow(), such a cache has one block, which no table names.
  bool is_lent() const noexcept { return contexts_.is_stamped; }
  bool awaits_blocks() const noexcept { return is_lent() && stand_ins_.empty(); }
  int block_elements() const noexcept;
  void borrow(const Matrix& blocks, const Matrix& tables);

  bool has_room(int positions) const noexcept;
  // These only enqueue. `cached` positions count as inserted.
  void add(StreamView stream, int slot, int positions, int cached = 0);
  void truncate(StreamView stream, int slot, int length);
  void release(StreamView stream, int slot);

 private:
  int block_rows() const noexcept;
  kernels::SlotWords words_of(int slot) const;
  void reset(StreamView stream, int slot, int length, std::span<const std::int32_t> blocks);

  Rank& rank_;
  int max_context_;
  BlockManager blocks_;
  std::vector<bool> in_use_;
  // What borrow() has replaced. Freeing it would wait for the device, and so perhaps for a peer.
  std::vector<Buffer> stand_ins_;
  kernels::SlotContexts contexts_;
};

}  // namespace draftgraph
