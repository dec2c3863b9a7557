// Keeps account of which positions a drafter's slots hold. A server's positions and block tables
// are on the device, where no call can check them, so kernels check them against this account.
#pragma once

#include <array>

#include "core/batch_columns.hpp"
#include "rows/cache_spec.hpp"
#include "rows/slots.hpp"

namespace draftgraph::kernels {

// Of pages that a server lends.
inline constexpr int kMaxLentGroups = 4;

struct SlotContexts {
  CacheSpec cache;
  Buffer lengths;    // an int32 for each slot: it holds all positions below that, or is kFreeSlot
  Buffer lost_rows;  // every group's

  // The rest is for pages that a server lends.
  bool is_lent = false;
  // [pages, 1], int32: up to which position each page is filled. The server moves a stamp with its
  // page. If this is empty, a page that the table names is trusted.
  Matrix stamps;
  // How often pages have been attached, and an int32 on the device that says the same. A graph from
  // before the last time sees the difference, and so leaves the old pages alone.
  std::int32_t attachments = 0;
  Buffer attachments_on_device;
};

// SlotContexts as a kernel argument.
struct Contexts {
  // So that zeros, or somebody else's data, do not read as a position.
  static constexpr std::uint32_t kStampKey = 0x5d6b0000;

  std::int32_t* lengths = nullptr;
  std::int32_t* lost_rows = nullptr;
  int slots = 0;
  int lent_groups = 0;
  std::array<BlockTable, kMaxLentGroups> tables;
  std::array<int, kMaxLentGroups> windows{};
  Strided<std::uint32_t> stamps;
  std::int32_t attachments = 0;
  const std::int32_t* attachments_now = nullptr;

  static Contexts declare(Launch& launch, const SlotContexts& contexts);

  DRAFTGRAPH_PORTABLE bool has_old_pages() const {
    return attachments_now != nullptr && *attachments_now != attachments;
  }
  DRAFTGRAPH_PORTABLE bool is_stamped() const { return stamps.data != nullptr; }
  DRAFTGRAPH_PORTABLE int page_tokens() const { return tables[0].page_tokens; }

  // With stamps, all groups have one table.
  DRAFTGRAPH_PORTABLE void stamp(int slot, int position, int end) const {
    const TokenPlace place = tables[0].find(slot, position);
    if (tables[0].exists(place)) *stamps.row(place.page) = kStampKey ^ end;
  }

  // Whether a group has a page for `position`. With stamps, it must also be filled that far, and
  // for this part of a context.
  DRAFTGRAPH_PORTABLE bool holds(int group, int slot, int position) const {
    const TokenPlace place = tables[group].find(slot, position);
    if (!tables[group].exists(place)) return false;
    if (!is_stamped()) return true;
    const auto end = static_cast<std::int32_t>(*stamps.row(place.page) ^ kStampKey);
    return end > position && end <= position - place.token + page_tokens();
  }

  // Ends the slot at `position`, given that up to `rows` after it may have been written.
  DRAFTGRAPH_PORTABLE void cut(int slot, int position, int rows) const {
    lengths[slot] = position;
    if (!is_stamped()) return;
    const int tokens = page_tokens();
    for (int first = position / tokens * tokens; first < position + rows; first += tokens) {
      stamp(slot, first, position > first ? position : 0);
    }
  }

  // Two entries of one call would write the same positions, so only the first gets the slot.
  DRAFTGRAPH_PORTABLE static bool repeats(const Integers& batch_slots, int index, int slot) {
    return batch_slots.is_wide ? is_among<std::int64_t>(batch_slots, index, slot)
                               : is_among<std::int32_t>(batch_slots, index, slot);
  }
  // With no branch, so that many of its loads are in flight at once.
  template <typename Integer>
  DRAFTGRAPH_PORTABLE static bool is_among(const Integers& column, int count, int value) {
    bool found = false;
    DRAFTGRAPH_UNROLL_16
    for (int row = 0; row < count; ++row) found |= *column.values.row<const Integer>(row) == value;
    return found;
  }
};

}  // namespace draftgraph::kernels
