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
  std::int32_t block = 0;
  std::int32_t next = -1;  // the piece that follows it, which may be another block's
};

// How a kernel takes its work.
struct WorkShape {
  int kv_heads = 0;
  int group = 0;         // query heads for each of those
  int tile_queries = 0;  // of an item
  int tile_keys = 0;     // a power of two
  int step_keys = 0;  // items are cut at multiples of this; 0 gives every item a block of its own
  int blocks = 0;
  // A cut within this many steps of an item's end moves to that end, which may save a merge.
  int slack_steps = 0;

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

    DRAFTGRAPH_PORTABLE bool operator<(const Tally& other) const {
      return steps < other.steps || items < other.items;
    }
  };
  static constexpr std::int64_t kUnbounded = INT64_MAX;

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
    return static_cast<int>(tallies[starts() - 1].items) * shape.kv_heads +
           (shape.splits_items() ? shape.blocks : 0);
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
  DRAFTGRAPH_PORTABLE Piece item_at(int start, int head = 0) const {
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
    return {{(row - before) * shape.group + first, static_cast<std::int16_t>(count),
             static_cast<std::int16_t>(head)},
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

  // An item's steps, and the blocks that have them.
  struct Extent {
    std::int64_t first_step;  // past the overhead
    std::int64_t end_step;
    int first_block;
    int last_block;
  };

  DRAFTGRAPH_PORTABLE Extent extent_of(const Shares& shares, int head, int start) const {
    const std::int64_t before = head * tallies[starts() - 1].steps;
    const std::int64_t first = before + (start > 0 ? tallies[start - 1].steps : 0) + kOverheadSteps;
    const std::int64_t end = before + tallies[start].steps;
    const std::int64_t middle = (first + end - 1) / 2;
    return {first, end, shares.owner(std::min(first + shape.slack_steps, middle)),
            shares.owner(std::max(end - 1 - shape.slack_steps, middle))};
  }

  // The first indices each find a block's first piece. The rest each write an item's first piece.
  DRAFTGRAPH_PORTABLE void assign(int index) const {
    const Tally all = tallies[starts() - 1];
    const Shares shares{all.steps * shape.kv_heads,
                        std::min<std::int64_t>(shape.blocks, all.steps * shape.kv_heads)};
    const int searchers = shape.splits_items() ? shape.blocks : 0;
    const bool is_for_block = index < searchers;
    if (is_for_block && index >= shares.blocks) return;
    int head = 0;
    int start = 0;
    // A search counts either steps or items, so the other never decides it.
    const auto find_step = [&](std::int64_t step) {
      head = static_cast<int>(step / all.steps);
      start = upper_bound(tallies, starts(), Tally{step - head * all.steps, kUnbounded});
    };
    if (is_for_block) {
      find_step(shares.begin(index));
    } else {
      head = modulo(index - searchers, shape.kv_heads);
      start = upper_bound(tallies, starts(),
                          Tally{kUnbounded, quotient(index - searchers, shape.kv_heads)});
    }
    if (!shape.splits_items()) {  // the last queries see the most, so they start first
      const auto place = (all.items - tallies[start].items) * shape.kv_heads + head;
      pieces[place] = item_at(start, head);
      pieces[place].block = static_cast<int>(place);
      return;
    }

    Extent extent = extent_of(shares, head, start);
    if (is_for_block && index > extent.last_block) {  // its cut has moved to the next item
      if (extent.end_step == shares.steps) return;
      find_step(extent.end_step);
      extent = extent_of(shares, head, start);
    }
    Piece piece = item_at(start, head);
    piece.queries.splits = extent.last_block + 1 - extent.first_block;
    // An item's blocks follow each other, and the next item's start no earlier than its own end.
    piece.queries.place = 2 * extent.first_block;
    if (!is_for_block && piece.queries.splits > 1) merges[count_merge()] = piece.queries;

    piece.block = is_for_block ? std::max(index, extent.first_block) : extent.first_block;
    piece.queries.place += piece.block - extent.first_block;
    const auto key_where_starts = [&, first_key = piece.begin](int block) {
      return first_key +
             static_cast<int>(shares.begin(block) - extent.first_step) * shape.step_keys;
    };
    if (piece.block > extent.first_block) piece.begin = key_where_starts(piece.block);
    if (piece.block < extent.last_block) piece.end = key_where_starts(piece.block + 1);
    const auto own = static_cast<int>(shape.blocks + head * all.items + tallies[start].items - 1);
    piece.next = extent.end_step < shares.steps ? own + 1 : -1;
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
    return of(group).items(modulo(group, groups_each), phase);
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
    if (piece.queries.count == 0 || piece.block != block) return;
    visit(piece);
    index = piece.next;
  }
}

}  // namespace draftgraph::kernels
