#pragma once

#include <span>

#include "draftgraph/rank.hpp"
#include "memory/block_manager.hpp"
#include "support/paged_kv.hpp"

namespace draftgraph {

struct KvCapacity {
  int slots = 0;
  int max_context = 0;  // positions of one slot
  int tokens = 0;       // positions of all slots; more than they can use is not allocated
};

// A rank's paged K and V, with block tables on the device that follow its BlockManager.
class KvCache {
 public:
  KvCache(Rank& rank, DType dtype, const kernels::KvShape& shape, const KvCapacity& capacity);

  const kernels::PagedKv& pages() const noexcept { return pages_; }
  bool has_room(int positions) const noexcept;
  void add(int slot, int positions);
  void release(int slot);

 private:
  void write_table(int slot, std::span<const std::int32_t> blocks);

  Rank& rank_;
  int max_context_;
  BlockManager blocks_;
  kernels::PagedKv pages_;
};

}  // namespace draftgraph
