// Keeps account of which positions a drafter's slots hold, and admits only what fits that account.
// A server's positions are on the device, where no call can check them.
#pragma once

#include "core/batch_columns.hpp"
#include "exchange/vote.hpp"
#include "rows/bookkeeping.hpp"
#include "rows/slots.hpp"

namespace draftgraph::kernels {

struct SlotContexts {
  PagedKv kv;
  DType dtype = DType::BF16;
  Buffer lengths;  // an int32 for each slot: it holds all positions below that, or is kFreeSlot
  // A server moves its blocks between slots and tiers. So each has a row after its pages, which
  // says up to which position it is filled.
  bool is_stamped = false;
};

// All in scratch.
struct AdmittedRows {
  Buffer spans;     // a Span for each row; a request whose rows would leave a gap gets none
  Buffer requests;  // an Admitted for each
  Buffer tokens;    // an int32 for each row, if any were given
};

// Counts the rows as inserted.
AdmittedRows admit_rows(Recorder& recorder, const SlotContexts& contexts, const TapRows& rows,
                        int tap_rows, int vocabulary);
// Joins every `rows_each` of those spans, which must be of one request. Scratch.
RowLayout join_rows(Recorder& recorder, const RowLayout& rows, int rows_each);
// Takes that back if the rank has given up a wait, since their K and V are then wrong.
void revoke_stalled_rows(Recorder& recorder, const Workspace& workspace,
                         const SlotContexts& contexts, const AdmittedRows& admitted);

// All in scratch. A request that is refused has become padding.
struct OpenBlock {
  Buffer sequences;
  Buffer refusals;  // a DraftFault for each
  TokenRows rows;   // the anchor, and then the filler
};

// For a pass that writes its own K and V from the anchor on, so the slots end before that.
// With `is_greedy`, the requests' temperatures are dropped.
OpenBlock open_block(Recorder& recorder, const SlotContexts& contexts, const Batch& batch,
                     int rows_each, std::int32_t filler, bool is_greedy);

// After the pass. Gives every rank the refusals, and the lost rows, that any rank has.
void share_refusals(Recorder& recorder, const Workspace& workspace, const SlotContexts& contexts,
                    const OpenBlock& block);

// ---- Between context.cpp and context.cu.

struct Contexts {
  KvPages kv;
  std::int32_t* lengths = nullptr;
  int row_bytes = 0;  // zero without stamps

  // So that zeros, or somebody else's data, do not read as a position.
  static constexpr std::uint32_t kStampKey = 0x5d6b0000;

  DRAFTGRAPH_PORTABLE bool is_stamped() const { return row_bytes > 0; }
  DRAFTGRAPH_PORTABLE int block_tokens() const { return kPageTokens << kv.blocks.page_shift; }

  // Null if the position has no block.
  DRAFTGRAPH_PORTABLE std::uint32_t* stamp(int slot, int position) const {
    const int shift = kv.blocks.page_shift;
    const std::ptrdiff_t first = kv.key_row(slot, position / kPageTokens >> shift << shift, 0);
    if (first < 0) return nullptr;
    const std::ptrdiff_t row = first + (kv.shape.rows_per_page() << shift);
    return reinterpret_cast<std::uint32_t*>(static_cast<char*>(kv.pool) + row * row_bytes);
  }
  DRAFTGRAPH_PORTABLE void set_end(int slot, int position, int end) const {
    if (std::uint32_t* word = stamp(slot, position)) *word = kStampKey ^ end;
  }
  // Whether the block of `position` is filled up to it, and was filled for this part of a context.
  DRAFTGRAPH_PORTABLE bool holds(int slot, int position) const {
    const std::uint32_t* word = stamp(slot, position);
    if (word == nullptr) return false;
    const std::uint32_t end = *word ^ kStampKey;
    const auto last = static_cast<std::uint32_t>(position);
    return end > last && end - 1 <= (last | (block_tokens() - 1));
  }

  // Ends the slot at `position`, given that up to `rows` after it may have been written.
  DRAFTGRAPH_PORTABLE void cut(int slot, int position, int rows) const {
    lengths[slot] = position;
    if (!is_stamped()) return;
    const int tokens = block_tokens();
    for (int first = position / tokens * tokens; first < position + rows; first += tokens) {
      set_end(slot, first, position > first ? position : 0);
    }
  }

  // Two entries of one call would write the same positions, so only the first gets the slot.
  DRAFTGRAPH_PORTABLE static bool repeats(const Integers& slots, int index, int slot) {
    bool found = false;
    for (int earlier = 0; earlier < index; ++earlier) found |= slots.at(earlier) == slot;
    return found;
  }
};

struct Admitted {
  Span span;
  int first_row = 0;
};

// One group. It judges each request, and then places each row.
struct RowAdmission {
  static constexpr int kPhases = 2;

  Contexts contexts;
  Integers slots;
  Integers positions;
  Integers counts;
  Integers offsets;
  int requests = 0;
  int rows = 0;
  Admitted* admitted = nullptr;
  Span* spans = nullptr;
  Integers given_tokens;
  int token_columns = 0;
  int vocabulary = 0;
  std::int32_t* tokens = nullptr;

  DRAFTGRAPH_PORTABLE int items(int /*group*/, int phase) const {
    return phase == 0 ? requests : rows;
  }
  DRAFTGRAPH_PORTABLE void operator()(int /*group*/, int phase, int item) const {
    if (phase == 0) {
      admitted[item] = judge(item);
    } else {
      spans[item] = place(item);
      if (tokens != nullptr) take_token(item);
    }
  }

  DRAFTGRAPH_PORTABLE void take_token(int row) const {
    const int token = given_tokens.at(row / token_columns, row % token_columns);
    const bool is_possible = token >= 0 && token < vocabulary;
    tokens[row] = is_possible ? token : 0;
    if (!is_possible && spans[row].count > 0) contexts.kv.note_lost_row(spans[row].slot);
  }

  DRAFTGRAPH_PORTABLE int first_row(int index) const {
    return offsets.exists() ? offsets.at(index) : index * (rows / requests);
  }

  DRAFTGRAPH_PORTABLE Admitted judge(int index) const {
    const int first = first_row(index);
    const int end = first_row(index + 1);
    const Span span{slots.at(index), positions.at(index),
                    counts.exists() ? counts.at(index) : end - first};
    if (span.slot < 0 || span.slot >= contexts.kv.slots || span.count == 0) return {};
    bool is_sound = first >= 0 && end <= rows && span.start >= 0 && span.count > 0 &&
                    span.count <= end - first && !Contexts::repeats(slots, index, span.slot);
    for (int earlier = 0; earlier < index && offsets.exists(); ++earlier) {
      is_sound &= offsets.at(earlier + 1) <= first;
    }
    if (!is_sound) {
      contexts.kv.note_lost_row(span.slot);
      return {};
    }
    std::int32_t& length = contexts.lengths[span.slot];
    if (span.start > length) return {};  // as for a free slot
    // A new stamp would vouch for the earlier part of its block too.
    const bool continues_block = contexts.is_stamped() && span.start % contexts.block_tokens() != 0;
    if (continues_block && !contexts.holds(span.slot, span.start - 1)) return {};
    length = span.start + span.count;
    return {span, first};
  }

  DRAFTGRAPH_PORTABLE Span place(int row) const {
    int index = offsets.exists() ? 0 : row / (rows / requests);
    const auto has_row = [&](const Admitted& one) {
      return row >= one.first_row && row - one.first_row < one.span.count;
    };
    while (offsets.exists() && index + 1 < requests && !has_row(admitted[index])) ++index;
    const Admitted one = admitted[index];
    if (!has_row(one)) return {};
    const int position = one.span.start + (row - one.first_row);
    const bool ends_run = position + 1 == one.span.start + one.span.count ||
                          (position + 1) % contexts.block_tokens() == 0;
    if (contexts.is_stamped() && ends_run) contexts.set_end(one.span.slot, position, position + 1);
    return {one.span.slot, position, 1};
  }
};

// Called once for each joined span.
struct RowJoin {
  const Span* rows = nullptr;
  int rows_each = 0;
  Span* joined = nullptr;

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    const Span* first = rows + std::ptrdiff_t{index} * rows_each;
    Span span = *first;
    for (int i = 1; i < rows_each; ++i) span.count += first[i].count;
    joined[index] = span;
  }
};

// Called once for each request.
struct RowRevocation {
  Contexts contexts;
  const Admitted* admitted = nullptr;
  const std::uint32_t* status = nullptr;

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    const Span span = admitted[index].span;
    if (*status != 0 && span.count > 0) contexts.cut(span.slot, span.start, span.count);
  }
};

// A group for each request. It judges the slot, looks at each block of the context, and lays out.
struct BlockOpening {
  static constexpr int kPhases = 3;

  Contexts contexts;
  BatchColumns batch;
  Sequence* sequences = nullptr;
  DraftFault* refusals = nullptr;
  BlockLayout layout;
  bool is_greedy = false;

  DRAFTGRAPH_PORTABLE int items(int index, int phase) const {
    if (phase != 1) return 1;
    if (!contexts.is_stamped() || sequences[index].slot < 0) return 0;
    return ceil_div(sequences[index].position, contexts.block_tokens());
  }
  DRAFTGRAPH_PORTABLE void operator()(int index, int phase, int item) const {
    if (phase == 0) {
      Sequence sequence = batch.at(index);
      const DraftFault refusal = judge(index, sequence);
      if (is_greedy) sequence.sampling.temperature = 0;
      if (refusal != DraftFault::None) sequence.slot = kPaddingSlot;
      refusals[index] = refusal;
      sequences[index] = sequence;
    } else if (phase == 1) {
      const Sequence& sequence = sequences[index];
      const int last = std::min(sequence.position, (item + 1) * contexts.block_tokens()) - 1;
      if (!contexts.holds(sequence.slot, last)) refusals[index] = DraftFault::NoContext;
    } else {
      finish(index);
    }
  }

  DRAFTGRAPH_PORTABLE DraftFault judge(int index, const Sequence& sequence) const {
    const int slot = sequence.slot;
    if (slot < 0) return DraftFault::None;
    if (slot >= contexts.kv.slots) return DraftFault::NoRoom;
    if (!is_valid(sequence.sampling)) return DraftFault::Sampling;
    const int length = contexts.lengths[slot];
    const int lost_rows = contexts.kv.lost_rows[slot];
    if (length == kFreeSlot || lost_rows != 0 || Contexts::repeats(batch.slots, index, slot)) {
      return DraftFault::NoRoom;
    }
    const bool is_held = sequence.position >= 0 && sequence.position <= length;
    return is_held ? DraftFault::None : DraftFault::NoContext;
  }

  DRAFTGRAPH_PORTABLE void finish(int index) const {
    Sequence& sequence = sequences[index];
    if (refusals[index] != DraftFault::None) sequence.slot = kPaddingSlot;
    layout(index);
    if (sequence.slot >= 0) contexts.cut(sequence.slot, sequence.position, layout.rows_each);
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
