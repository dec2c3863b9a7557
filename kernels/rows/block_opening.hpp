// The start of a draft: checks a server's Batch against its slots, and lays out the block's rows.
#pragma once

#include "exchange/vote.hpp"
#include "rows/slot_contexts.hpp"
#include "rows/token_rows.hpp"

namespace draftgraph::kernels {

// All in scratch. A request that is refused has become padding.
struct OpenBlock {
  Buffer sequences;
  Buffer refusals;  // a DraftFault for each
  TokenRows rows;   // the anchor, and then the filler

  int batch() const noexcept { return rows.plan.runs; }
};

struct DraftBlock {
  int rows_each = 0;
  std::int32_t filler = 0;
  bool is_greedy = false;  // so the requests' temperatures are dropped
};

// For `count` of the batch's requests from `first` on. The pass writes its own K and V from the
// anchor on, so their slots end before that.
OpenBlock open_block(Recorder& recorder, const SlotContexts& contexts, const Batch& batch,
                     int first, int count, const DraftBlock& shape);

// After the pass. Gives every rank the refusals, and the lost rows, that any rank has.
void share_refusals(Recorder& recorder, const Workspace& workspace, const SlotContexts& contexts,
                    const OpenBlock& block);

// ---- Between block_opening.cpp and block_opening.cu.

// A group for each request.
struct BlockOpening {
  enum Phase : std::uint8_t { kJudgeSlot, kCheckPages, kSettle, kLayOut, kPhases };
  // An item checks the pages of at least this many positions, so that its loads overlap.
  static constexpr int kCheckedTokens = 16;

  Contexts contexts;
  BatchColumns batch;
  int first = 0;
  Sequence* sequences = nullptr;
  DraftFault* refusals = nullptr;
  BlockLayout layout;
  bool is_greedy = false;

  DRAFTGRAPH_PORTABLE int pages_each() const {
    return ceil_div(kCheckedTokens, contexts.page_tokens());
  }

  DRAFTGRAPH_PORTABLE int items(int index, int phase) const {
    if (phase != kCheckPages) return phase == kLayOut ? layout.rows_each : 1;
    if (contexts.lent_groups == 0 || sequences[index].slot < 0) return 0;
    return ceil_div(sequences[index].position, pages_each() * contexts.page_tokens());
  }

  DRAFTGRAPH_PORTABLE void operator()(int index, int phase, int item) const {
    if (phase == kJudgeSlot) {
      Sequence sequence = batch.at(first + index);
      const DraftFault refusal = judge(index, sequence);
      if (is_greedy) sequence.sampling.temperature = 0;
      if (refusal != DraftFault::None) sequence.slot = kPaddingSlot;
      refusals[index] = refusal;
      sequences[index] = sequence;
    } else if (phase == kCheckPages) {
      if (!holds_pages(sequences[index], item * pages_each()))
        refusals[index] = DraftFault::NoContext;
    } else if (phase == kSettle) {
      Sequence& sequence = sequences[index];
      if (refusals[index] != DraftFault::None) sequence.slot = kPaddingSlot;
      if (sequence.slot >= 0) contexts.cut(sequence.slot, sequence.position, layout.rows_each);
    } else {
      layout(index * layout.rows_each + item);
    }
  }

  DRAFTGRAPH_PORTABLE DraftFault judge(int index, const Sequence& sequence) const {
    const int slot = sequence.slot;
    if (slot < 0) return DraftFault::None;
    if (slot >= contexts.slots) return DraftFault::NoRoom;
    if (!is_valid(sequence.sampling)) return DraftFault::Sampling;
    const int length = contexts.lengths[slot];
    const int lost_rows = contexts.lost_rows[slot];
    if (contexts.has_old_pages() || length == kFreeSlot || lost_rows != 0 ||
        Contexts::repeats(batch.slots, first + index, slot)) {
      return DraftFault::NoRoom;
    }
    const bool is_held = sequence.position >= 0 && sequence.position <= length;
    return is_held ? DraftFault::None : DraftFault::NoContext;
  }

  // Pages that lie behind a group's window are not needed.
  DRAFTGRAPH_PORTABLE bool holds_pages(const Sequence& sequence, int first_page) const {
    bool holds = true;
    for (int group = 0; group < contexts.lent_groups; ++group) {
      const int window = contexts.windows[group];
      for (int page = first_page; page < first_page + pages_each(); ++page) {
        const int last = std::min(sequence.position, (page + 1) * contexts.page_tokens()) - 1;
        const bool is_read = window == 0 || sequence.position - last < window;
        holds &= !is_read || contexts.holds(group, sequence.slot, last);
      }
    }
    return holds;
  }
};

struct RefusalBallot {
  const Sequence* sequences = nullptr;
  const std::int32_t* lost_rows = nullptr;
  DraftFault* refusals = nullptr;
  int requests = 0;

  DRAFTGRAPH_PORTABLE int rows() const { return requests; }
  DRAFTGRAPH_PORTABLE static int votes() { return 1; }
  DRAFTGRAPH_PORTABLE Vote vote(int index, int /*which*/) const {
    const int slot = sequences[index].slot;
    if (slot >= 0) return lost_rows[slot] != 0 ? static_cast<Vote>(DraftFault::NoRoom) : kNoVote;
    return refusals[index] != DraftFault::None ? static_cast<Vote>(refusals[index]) : kNoVote;
  }
  DRAFTGRAPH_PORTABLE void settle(int index, Vote least) const {
    const auto fault = static_cast<DraftFault>(least);
    if (fault == DraftFault::NoRoom || fault == DraftFault::NoContext) refusals[index] = fault;
  }
};

}  // namespace draftgraph::kernels
