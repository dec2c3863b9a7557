// Divides attention among a GPU's blocks by the rows' real lengths. It runs on the device, once for
// all the layers that share a mask, so a replayed graph is balanced for whatever batch it gets.
//
// An item is a tile of one run's queries for one KV head, with all the keys that they see. The
// query heads that share a KV head are folded into rows, so its K and V are read once for all of
// them. As in stream-K (LeanAttention, arXiv 2405.10480), all items' keys lie end to end, and each
// block takes an equal share. A block's part of an item is a piece. An item of several pieces is
// merged afterwards, as in split-K.
#pragma once

#include <algorithm>
#include <span>

#include "core/search.hpp"
#include "rows/mask.hpp"

namespace draftgraph::kernels {

// Folded query q is that of row q / group, and of head q % group within its KV head's group.
struct alignas(16) QueryTile {
  std::int32_t first = 0;
  std::int16_t count = 0;  // zero for no tile
  std::int16_t kv_head = 0;
  // Where its partial result goes. An item's pieces have consecutive places, and no two share one.
  std::int32_t place = 0;
  std::int32_t splits = 1;  // the item's pieces
};

struct Piece {
  QueryTile queries;
  std::int32_t slot = kPaddingSlot;
  std::int32_t fresh = 0;  // the first key that this pass itself writes
  std::int32_t begin = 0;  // a multiple of the kernel's tile of keys
  std::int32_t end = 0;
  std::int32_t next = -1;  // the block's next piece, if it has one
};

// How a kernel takes its work.
struct WorkShape {
  int kv_heads = 0;
  int group = 0;         // query heads for each of those
  int tile_queries = 0;  // of an item
  int tile_keys = 0;     // a power of two
  int step_keys = 0;  // items are cut at multiples of this; 0 gives every item a block of its own
  int blocks = 0;

  DRAFTGRAPH_PORTABLE bool splits_items() const { return step_keys > 0; }
  // How many items of one KV head can start in one row.
  DRAFTGRAPH_PORTABLE int tiles_per_row() const { return quotient_up(group, tile_queries); }
  // Of one KV head.
  int most_items(const RowPlan& plan) const {
    return std::min(plan.count * tiles_per_row(), plan.runs + plan.count * group / tile_queries);
  }
};

// Group 0 writes the work list. The others write each row's VisibleKeys, and clear the output of
// padding, which is in no item.
struct WorkPlanner {
  enum Phase : std::uint8_t { kMeasure, kAssign, kPhases };
  static constexpr int kRowsPerGroup = 8;
  static constexpr int kLanesPerRow = 32;
  // Loading an item's queries and storing its result take about as long as this many steps.
  static constexpr int kOverheadSteps = 1;

  // For one KV head. After the scan, it covers all items up to and with its own.
  struct Tally {
    std::int64_t steps;
    std::int64_t items;

    DRAFTGRAPH_PORTABLE bool operator<(const Tally& other) const { return steps < other.steps; }
  };

  RowPlaces places;
  int rows = 0;
  Mask mask;
  int capacity = 0;  // of the block table, which bounds the work of a wild row
  WorkShape shape;
  Tally* tallies = nullptr;  // for each place where an item could start
  VisibleKeys* visible = nullptr;
  Piece* pieces = nullptr;      // each block's first, and then the piece that starts each item
  QueryTile* merges = nullptr;  // the items that are split, each with its first place; then none
  std::int32_t* merge_count = nullptr;
  Strided<std::uint32_t> out;
  int out_words = 0;

  DRAFTGRAPH_PORTABLE int starts() const { return rows * shape.tiles_per_row(); }

  DRAFTGRAPH_PORTABLE int items(int group, int phase) const {
    if (group > 0) return phase == kMeasure ? kRowsPerGroup * kLanesPerRow : 0;
    if (phase == kMeasure) return std::max(starts(), shape.blocks);
    return starts() * shape.kv_heads + (shape.splits_items() ? shape.blocks : 0);
  }
  DRAFTGRAPH_PORTABLE std::span<Tally> scanned(int group, int phase) const {
    return {tallies, static_cast<std::size_t>(group == 0 && phase == kMeasure ? starts() : 0)};
  }

  DRAFTGRAPH_PORTABLE void operator()(int group, int phase, int item) const {
    if (group > 0) {
      describe_row((group - 1) * kRowsPerGroup + item / kLanesPerRow, item % kLanesPerRow);
    } else if (phase == kMeasure) {
      measure(item);
    } else {
      assign(item);
    }
  }

  DRAFTGRAPH_PORTABLE void describe_row(int row, int lane) const {
    if (row >= rows) return;
    const Row place = places.rows[row];
    for (int word = lane; place.is_padding() && word < out_words; word += kLanesPerRow)
      out.row(row)[word] = 0;
    if (lane != 0) return;
    VisibleKeys keys =
        places.ancestors != nullptr ? mask.of(place, places.ancestors[row]) : mask.of(place);
    keys.end = std::min(keys.end, capacity);
    visible[row] = keys;
  }

  // The whole item that starts here, if one does. A slice of a plan may have cut its run short.
  DRAFTGRAPH_PORTABLE Piece item_at(int start) const {
    const int row = quotient(start, shape.tiles_per_row());
    const Row place = places.rows[row];
    const int before = std::min(place.offset, row);
    const int length = before + std::min(place.run.count - place.offset, rows - row);
    const int first = (ceil_div(before * shape.group, shape.tile_queries) +
                       (start - row * shape.tiles_per_row())) *
                      shape.tile_queries;
    if (place.is_padding() || first >= (before + 1) * shape.group) return {};
    const int count = std::min(shape.tile_queries, length * shape.group - first);
    const int last_offset = place.offset - before + quotient(first + count - 1, shape.group);
    // Any row of a tree may be as shallow as the root, and so see as far back.
    const int begin = mask.of({place.run, places.ancestors != nullptr ? 0 : place.offset}).begin;
    return {{(row - before) * shape.group + first, static_cast<std::int16_t>(count)},
            place.run.slot,
            place.index() - before,
            begin & -shape.tile_keys,
            std::min(mask.of({place.run, last_offset}).end, capacity)};
  }

  DRAFTGRAPH_PORTABLE int steps_of(const Piece& item) const {
    if (!shape.splits_items()) return 0;
    return kOverheadSteps + quotient_up(std::max(item.end - item.begin, 1), shape.step_keys);
  }

  DRAFTGRAPH_PORTABLE void measure(int index) const {
    if (index == 0) *merge_count = 0;
    if (index < shape.blocks) pieces[index].queries = merges[index] = {};
    if (index >= starts()) return;
    const Piece item = item_at(index);
    tallies[index] = item.queries.count > 0 ? Tally{steps_of(item), 1} : Tally{};
  }

  // The steps of all KV heads, one head after another, shared equally among the first `blocks`.
  struct Shares {
    std::int64_t steps;
    std::int64_t blocks;

    DRAFTGRAPH_PORTABLE std::int64_t begin(std::int64_t block) const {
      return steps * block / blocks;
    }
    DRAFTGRAPH_PORTABLE int owner(std::int64_t step) const {
      return static_cast<int>(((step + 1) * blocks - 1) / steps);
    }
  };

  // The first indices each find a block's first piece. The rest each write an item's first piece.
  DRAFTGRAPH_PORTABLE void assign(int index) const {
    const Tally all = tallies[starts() - 1];
    const Shares shares{all.steps * shape.kv_heads,
                        std::min<std::int64_t>(shape.blocks, all.steps * shape.kv_heads)};
    const int searchers = shape.splits_items() ? shape.blocks : 0;
    const bool is_for_block = index < searchers;
    if (is_for_block && index >= shares.blocks) return;
    int start = std::max(index - searchers, 0) / shape.kv_heads;
    int head = index - searchers - start * shape.kv_heads;
    if (is_for_block) {
      const std::int64_t step = shares.begin(index);
      head = static_cast<int>(step / all.steps);
      start = upper_bound(tallies, starts(), Tally{step - head * all.steps});
    }
    Piece piece = item_at(start);
    if (piece.queries.count == 0) return;
    piece.queries.kv_head = static_cast<std::int16_t>(head);
    const Tally through = tallies[start];
    if (!shape.splits_items()) {  // the last queries see the most, so they start first
      pieces[(all.items - through.items) * shape.kv_heads + head] = piece;
      return;
    }

    const std::int64_t end_step = head * all.steps + through.steps;
    const std::int64_t first_step = end_step - steps_of(piece) + kOverheadSteps;
    const int first_block = shares.owner(first_step);
    piece.queries.splits = shares.owner(end_step - 1) + 1 - first_block;
    // An item's blocks follow each other, and the next item's start no earlier than its own end.
    piece.queries.place = 2 * first_block;
    if (!is_for_block && piece.queries.splits > 1) merges[count_merge()] = piece.queries;

    const int block = is_for_block ? index : shares.owner(first_step - kOverheadSteps);
    const std::int64_t from = std::max(shares.begin(block), first_step) - first_step;
    const std::int64_t share_end = shares.begin(block + 1);
    const std::int64_t to = std::min(share_end, end_step) - first_step;
    const auto own = static_cast<int>(shape.blocks + head * all.items + through.items - 1);
    if (to <= from) piece.queries.count = 0;  // the block ends within the overhead
    piece.queries.place += block - first_block;
    piece.end = std::min(piece.end, piece.begin + static_cast<int>(to) * shape.step_keys);
    piece.begin += static_cast<int>(from) * shape.step_keys;
    piece.next = share_end > end_step ? own + 1 : -1;
    pieces[is_for_block ? index : own] = piece;
  }

  // Their order changes no result.
  DRAFTGRAPH_PORTABLE int count_merge() const {
#ifdef __CUDA_ARCH__
    return atomicAdd(merge_count, 1);
#else
    return (*merge_count)++;
#endif
  }
};

// Plans several passes of as many rows in one launch, since a launch costs more than its planning.
struct PassPlanners {
  using Tally = WorkPlanner::Tally;
  static constexpr int kPhases = WorkPlanner::kPhases;

  WorkPlanner first;
  int groups_each = 0;
  int pieces_each = 0;  // and as many merges

  DRAFTGRAPH_PORTABLE WorkPlanner of(int group) const {
    const std::ptrdiff_t pass = quotient(group, groups_each);
    WorkPlanner planner = first;
    planner.places.rows += pass * first.rows;
    if (first.places.ancestors != nullptr) planner.places.ancestors += pass * first.rows;
    planner.tallies += pass * first.starts();
    planner.visible += pass * first.rows;
    planner.pieces += pass * pieces_each;
    planner.merges += pass * pieces_each;
    planner.merge_count += pass;
    if (pass > 0) planner.out_words = 0;  // the passes share one output
    return planner;
  }

  DRAFTGRAPH_PORTABLE int items(int group, int phase) const {
    return first.items(modulo(group, groups_each), phase);
  }
  DRAFTGRAPH_PORTABLE std::span<Tally> scanned(int group, int phase) const {
    return of(group).scanned(modulo(group, groups_each), phase);
  }
  DRAFTGRAPH_PORTABLE static Tally combine(const Tally& a, const Tally& b) {
    return {a.steps + b.steps, a.items + b.items};
  }
  DRAFTGRAPH_PORTABLE void operator()(int group, int phase, int item) const {
    of(group)(modulo(group, groups_each), phase, item);
  }
};

// Calls visit(piece) for each of a block's pieces.
template <typename Visit>
DRAFTGRAPH_PORTABLE DRAFTGRAPH_INLINE void for_each_piece(const Piece* pieces, int block,
                                                          const Visit& visit) {
  DRAFTGRAPH_NO_UNROLL
  for (int index = block; index >= 0;) {
    const Piece piece = pieces[index];
    if (piece.queries.count == 0) return;
    visit(piece);
    index = piece.next;
  }
}

}  // namespace draftgraph::kernels
