// Changes a request slot in stream order, so that the host need not wait for earlier work.
#pragma once

#include <array>
#include <span>

#include "draftgraph/rank.hpp"
#include "rows/cache_spec.hpp"

namespace draftgraph::kernels {

// In place of the number of positions that a slot holds.
inline constexpr std::int32_t kFreeSlot = -1;

// Each is one slot's part of an int32 array.
struct SlotWords {
  Buffer length;
  Buffer lost_rows;
  Buffer block_table;  // empty if it is the server's
};

// Starts the slot afresh, with these blocks and no others.
void reset_slot(Recorder& recorder, const SlotWords& slot, int length,
                std::span<const std::int32_t> blocks);

void shorten_slot(Recorder& recorder, const SlotWords& slot, int length);

// ---- Between slots.cpp and slots.cu.

// Called once for each entry of the table that it writes, and at least once.
struct SlotChange {
  static constexpr int kMaxBlocks = 512;  // they are kernel arguments

  std::int32_t* length = nullptr;
  std::int32_t new_length = 0;
  std::int32_t* lost_rows = nullptr;  // null: the slot is only shortened
  std::int32_t* table = nullptr;
  int given = 0;
  std::array<std::int32_t, kMaxBlocks> blocks{};

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    if (table != nullptr) table[index] = index < given ? blocks[index] : kNoBlock;
    if (index > 0) return;
    if (lost_rows != nullptr) *lost_rows = 0;
    if (lost_rows != nullptr || new_length < *length) *length = new_length;
  }
};

}  // namespace draftgraph::kernels
