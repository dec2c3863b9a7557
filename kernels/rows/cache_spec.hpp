#pragma once

#include <limits>
#include <string>

#include "core/portable.hpp"
#include "core/sequence.hpp"

namespace draftgraph::kernels {

inline constexpr int kPageTokens = 16;
inline constexpr std::int32_t kNoBlock = -1;
// On a GPU, head sizes are multiples of 8 up to this.
inline constexpr int kMaxGpuHeadSize = 128;

inline std::string unsuitable_head_size(int size) {
  return "head_dim is " + std::to_string(size) +
         ", but the GPU kernels take multiples of 8 up to " + std::to_string(kMaxGpuHeadSize);
}

// kPageTokens positions are stored as [layers][K, V][kPageTokens][heads][head_size].
struct KvShape {
  int layers = 0;
  int heads = 0;
  int head_size = 0;

  bool suits_gpu() const { return head_size % 8 == 0 && head_size <= kMaxGpuHeadSize; }
  DRAFTGRAPH_PORTABLE std::ptrdiff_t token_elements() const {
    return static_cast<std::ptrdiff_t>(heads) * head_size;
  }
  DRAFTGRAPH_PORTABLE std::ptrdiff_t page_elements() const {
    return kPageTokens * token_elements();
  }
  DRAFTGRAPH_PORTABLE int rows_per_page() const { return layers * 2 * kPageTokens; }
  DRAFTGRAPH_PORTABLE std::ptrdiff_t block_elements() const { return page_elements() * layers * 2; }
};

// How a pool is cut into the blocks that tables name. A row is one token's heads.
struct BlockGeometry {
  int count = std::numeric_limits<int>::max();
  int stride_rows = 0;  // 0: as many as a page has
  int page_shift = 0;   // a block holds 2 ^ this many pages
};

// A rank's share of a model's K and V.
struct PagedKv {
  Buffer pool;
  KvShape shape;
  Matrix block_tables;  // [slot, block], int32
  Buffer lost_rows;     // an int32 for each slot, set once a row could not be stored; may be empty
  BlockGeometry blocks;
};

// A PagedKv as a kernel argument.
struct KvPages {
  void* pool = nullptr;
  KvShape shape;
  Strided<const std::int32_t> tables;
  int slots = 0;
  int pages = 0;
  BlockGeometry blocks;
  std::int32_t* lost_rows = nullptr;

  // Launches declare the whole pool, because block tables are known only when they run.
  static KvPages declare(Launch& launch, const PagedKv& kv, AccessMode mode) {
    BlockGeometry blocks = kv.blocks;
    if (blocks.stride_rows == 0) blocks.stride_rows = kv.shape.rows_per_page();
    return {launch.declare(kv.pool, mode),
            kv.shape,
            reads<std::int32_t>(launch, kv.block_tables),
            kv.block_tables.rows,
            kv.block_tables.columns << blocks.page_shift,
            blocks,
            launch.declare<std::int32_t>(kv.lost_rows, mode)};
  }

  DRAFTGRAPH_PORTABLE void note_lost_row(int slot) const {
    if (lost_rows != nullptr && slot < slots) lost_rows[slot] = 1;
  }

  // The row where a page of K starts, or -1 if it has no block.
  DRAFTGRAPH_PORTABLE std::ptrdiff_t key_row(int slot, int page, int layer) const {
    if (slot < 0 || slot >= slots || page >= pages) return -1;
    const int block = tables.row(slot)[page >> blocks.page_shift];
    if (static_cast<unsigned>(block) >= static_cast<unsigned>(blocks.count)) return -1;
    const int within = page & ((1 << blocks.page_shift) - 1);
    return std::ptrdiff_t{block} * blocks.stride_rows +
           std::ptrdiff_t{within * shape.layers + layer} * 2 * kPageTokens;
  }

  // The element offset of a head's K, or -1 if the position has no block. V is one page later.
  DRAFTGRAPH_PORTABLE std::ptrdiff_t key_offset(int slot, int position, int layer, int head) const {
    const std::ptrdiff_t row = position < 0 ? -1 : key_row(slot, position / kPageTokens, layer);
    if (row < 0) return -1;
    return (row + position % kPageTokens) * shape.token_elements() +
           static_cast<std::ptrdiff_t>(head) * shape.head_size;
  }
};

}  // namespace draftgraph::kernels
