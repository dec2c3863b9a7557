#pragma once

#include "draftgraph/sequence.hpp"
#include "support/portable.hpp"

namespace draftgraph::kernels {

inline constexpr int kPageTokens = 16;
inline constexpr std::int32_t kNoBlock = -1;

// One block is [layers][K, V][kPageTokens][heads][head_size].
struct KvShape {
  int layers = 0;
  int heads = 0;
  int head_size = 0;

  DRAFTGRAPH_PORTABLE std::ptrdiff_t token_elements() const {
    return static_cast<std::ptrdiff_t>(heads) * head_size;
  }
  DRAFTGRAPH_PORTABLE std::ptrdiff_t page_elements() const {
    return kPageTokens * token_elements();
  }
  DRAFTGRAPH_PORTABLE std::ptrdiff_t block_elements() const { return page_elements() * layers * 2; }
};

// A rank's share of a model's K and V.
struct PagedKv {
  Buffer pool;
  KvShape shape;
  Matrix block_tables;  // [slot, page], int32
  Buffer lost_rows;     // an int32 for each slot, set once a row could not be stored; may be empty
};

// A PagedKv as a kernel argument.
struct KvPages {
  void* pool = nullptr;
  KvShape shape;
  Strided<const std::int32_t> tables;
  int slots = 0;
  int pages = 0;
  std::int32_t* lost_rows = nullptr;

  // Launches declare the whole pool, because block tables are known only when they run.
  static KvPages declare(Launch& launch, const PagedKv& kv, AccessMode mode) {
    return {launch.declare(kv.pool, mode),
            kv.shape,
            reads<std::int32_t>(launch, kv.block_tables),
            kv.block_tables.rows,
            kv.block_tables.columns,
            launch.declare<std::int32_t>(kv.lost_rows, mode)};
  }

  DRAFTGRAPH_PORTABLE void note_lost_row(int slot) const {
    if (lost_rows != nullptr && slot < slots) lost_rows[slot] = 1;
  }

  // The element offset of a head's K, or -1 if the position has no block. V is one page later.
  DRAFTGRAPH_PORTABLE std::ptrdiff_t key_offset(int slot, int position, int layer, int head) const {
    if (slot < 0 || slot >= slots || position < 0 || position / kPageTokens >= pages) return -1;
    const std::int32_t block = tables.row(slot)[position / kPageTokens];
    if (block == kNoBlock) return -1;
    return block * shape.block_elements() + shape.page_elements() * layer * 2 +
           position % kPageTokens * shape.token_elements() +
           static_cast<std::ptrdiff_t>(head) * shape.head_size;
  }
};

}  // namespace draftgraph::kernels
