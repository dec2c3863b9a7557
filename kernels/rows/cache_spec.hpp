// Where a rank's K and V are: in pages of any size, which lie wherever their owner has put them.
#pragma once

#include <string>
#include <vector>

#include "core/portable.hpp"

namespace draftgraph::kernels {

inline constexpr std::int32_t kNoBlock = -1;

// On a GPU, head sizes are multiples of 8 up to this.
inline constexpr int kMaxGpuHeadSize = 256;

// What one token stores in a layer's K, and again in its V.
struct KvShape {
  int heads = 0;
  int head_size = 0;

  DRAFTGRAPH_PORTABLE int token_elements() const { return heads * head_size; }
  // Why no GPU kernel takes such heads, or nothing.
  std::string gpu_refusal() const;
  bool operator==(const KvShape&) const = default;
};

// Layers that store the same for each token, keep it as long, and share a block table.
struct CacheGroup {
  KvShape shape;
  int window = 0;  // how many of a slot's last positions are read; 0 is all
  int page_tokens = 0;
  // K and then V of each layer. Each is [pages, page_tokens x heads x head_size], and all have one
  // stride. They may be columns of one pool, or each in a pool of its own.
  std::vector<Matrix> planes;
  Buffer plane_addresses;  // on the device, a pointer to each
  Matrix block_table;      // [slots, any], int32: each slot's pages in order
  Buffer lost_rows;  // an int32 for each slot, set once a row could not be stored; may be empty

  int layers() const noexcept { return static_cast<int>(planes.size()) / 2; }
  DType dtype() const { return planes.front().dtype; }
  CacheGroup slice_layers(int first, int count) const;
  // What `plane_addresses` should hold.
  std::vector<void*> list_addresses() const;
};

struct CacheSpec {
  struct LayerPlace {
    int group = 0;
    int index = 0;  // among that group's layers
  };

  std::vector<CacheGroup> groups;
  std::vector<LayerPlace> places;  // by layer

  // `count` layers from `first` on, which must be of one group.
  CacheGroup layers(int first, int count = 1) const {
    return groups[places[first].group].slice_layers(places[first].index, count);
  }
};

// ---- As kernel arguments.

// A page is whatever the table holds, so it may not exist.
struct TokenPlace {
  int page = kNoBlock;
  int token = 0;
};

struct BlockTable {
  Strided<const std::int32_t> entries;
  int slots = 0;
  int columns = 0;
  int page_tokens = 1;
  int pages = 0;

  static BlockTable declare(Launch& launch, const CacheGroup& group);

  DRAFTGRAPH_PORTABLE int capacity() const { return columns * page_tokens; }
  DRAFTGRAPH_PORTABLE TokenPlace find(int slot, int position) const {
    const unsigned column = static_cast<unsigned>(position) / static_cast<unsigned>(page_tokens);
    if (slot < 0 || slot >= slots || position < 0 || position >= capacity()) return {};
    return {entries.row(slot)[column], position - static_cast<int>(column) * page_tokens};
  }
  DRAFTGRAPH_PORTABLE bool exists(TokenPlace place) const {
    return static_cast<unsigned>(place.page) < static_cast<unsigned>(pages);
  }
};

struct KvPages {
  BlockTable table;
  KvShape shape;
  int page_stride = 0;
  void* const* planes = nullptr;
  std::int32_t* lost_rows = nullptr;

  // Launches declare whole planes, because block tables are known only when they run.
  static KvPages declare(Launch& launch, const CacheGroup& group, AccessMode mode);

  // Of a token's first element in every plane, or -1 if it has no page.
  DRAFTGRAPH_PORTABLE std::ptrdiff_t offset_of(TokenPlace place) const {
    if (!table.exists(place)) return -1;
    return std::ptrdiff_t{place.page} * page_stride +
           std::ptrdiff_t{place.token} * shape.token_elements();
  }
  DRAFTGRAPH_PORTABLE std::ptrdiff_t offset_of(int slot, int position) const {
    return offset_of(table.find(slot, position));
  }
  DRAFTGRAPH_PORTABLE void note_lost_row(int slot) const {
    if (lost_rows != nullptr && slot < table.slots) lost_rows[slot] = 1;
  }
};

}  // namespace draftgraph::kernels
