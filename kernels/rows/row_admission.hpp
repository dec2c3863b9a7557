// The start of an insert: turns a server's TapRows into a RowPlan, with only what fits its slots.
#pragma once

#include <span>

#include "core/search.hpp"
#include "exchange/workspace.hpp"
#include "rows/slot_contexts.hpp"
#include "rows/token_rows.hpp"

namespace draftgraph::kernels {

// All in scratch.
struct AdmittedRows {
  TokenRows rows;   // with tokens if any were given; a request that would leave a gap is padding
  Buffer requests;  // an Admitted for each
};

// Counts the rows as inserted.
AdmittedRows admit_rows(Recorder& recorder, const SlotContexts& contexts, const TapRows& rows,
                        int tap_rows, int vocabulary);

// Takes that back if the rank has given up a wait, since their K and V are then wrong.
void revoke_stalled_rows(Recorder& recorder, const Workspace& workspace,
                         const SlotContexts& contexts, const AdmittedRows& admitted);

// ---- Between row_admission.cpp and row_admission.cu.

struct Admitted {
  Span run;
  int first_row = 0;
};

// One group.
struct RowAdmission {
  enum Phase : std::uint8_t { kReadOffsets, kJudgeRequests, kPlaceRows, kPhases };

  Contexts contexts;
  Integers slots;
  Integers positions;
  Integers counts;
  Integers offsets;
  int requests = 0;
  int rows = 0;
  // With offsets, the furthest end of any request's rows so far. Unlike a server's offsets, these
  // are sure to be in order.
  int* ends = nullptr;
  Admitted* admitted = nullptr;
  Row* planned = nullptr;
  Integers given_tokens;
  int token_columns = 0;
  int vocabulary = 0;
  std::int32_t* tokens = nullptr;

  DRAFTGRAPH_PORTABLE int items(int /*group*/, int phase) const {
    if (phase == kReadOffsets) return offsets.exists() ? requests : 0;
    return phase == kJudgeRequests ? requests : rows;
  }
  DRAFTGRAPH_PORTABLE std::span<int> scanned(int group, int phase) const {
    return {ends, static_cast<std::size_t>(phase == kReadOffsets ? items(group, phase) : 0)};
  }
  DRAFTGRAPH_PORTABLE static int combine(int a, int b) { return std::max(a, b); }

  DRAFTGRAPH_PORTABLE void operator()(int /*group*/, int phase, int item) const {
    if (phase == kReadOffsets) ends[item] = std::max(offsets.at(item + 1), 0);
    if (phase == kJudgeRequests) admitted[item] = judge(item);
    if (phase != kPlaceRows) return;
    planned[item] = place(item);
    if (tokens != nullptr) take_token(item);
  }

  DRAFTGRAPH_PORTABLE void take_token(int row) const {
    const int token = given_tokens.at(row / token_columns, row % token_columns);
    const bool is_possible = token >= 0 && token < vocabulary;
    tokens[row] = is_possible ? token : 0;
    if (!is_possible && !planned[row].is_padding()) contexts.lost_rows[planned[row].run.slot] = 1;
  }

  DRAFTGRAPH_PORTABLE int first_row(int index) const {
    return offsets.exists() ? offsets.at(index) : index * (rows / requests);
  }

  DRAFTGRAPH_PORTABLE Admitted judge(int index) const {
    const int first = first_row(index);
    const int end = first_row(index + 1);
    const Span run{slots.at(index), positions.at(index),
                   counts.exists() ? counts.at(index) : end - first};
    if (run.slot < 0 || run.slot >= contexts.slots || run.count == 0) return {};
    const int earliest = offsets.exists() && index > 0 ? ends[index - 1] : 0;
    const bool is_sound = first >= earliest && end <= rows && run.start >= 0 && run.count > 0 &&
                          run.count <= end - first && !Contexts::repeats(slots, index, run.slot);
    if (!is_sound || contexts.has_old_pages()) {
      contexts.lost_rows[run.slot] = 1;
      return {};
    }
    std::int32_t& length = contexts.lengths[run.slot];
    if (run.start > length) return {};  // as for a free slot
    // A new stamp would vouch for the earlier part of its page too.
    const bool continues_page = contexts.is_stamped() && run.start % contexts.page_tokens() != 0;
    if (continues_page && !contexts.holds(0, run.slot, run.start - 1)) return {};
    length = run.start + run.count;
    return {run, first};
  }

  DRAFTGRAPH_PORTABLE Row place(int row) const {
    const int index =
        offsets.exists() ? upper_bound(ends, requests - 1, row) : row / (rows / requests);
    const auto [run, first] = admitted[index];
    const Row placed = row < first ? Row{} : Row::of(run, row - first);
    if (placed.is_padding() || !contexts.is_stamped()) return placed;
    const int end = placed.index() + 1;
    if (placed.offset + 1 == run.count || end % contexts.page_tokens() == 0)
      contexts.stamp(run.slot, placed.index(), end);
    return placed;
  }
};

// Called once for each request.
struct RowRevocation {
  Contexts contexts;
  const Admitted* admitted = nullptr;
  const std::uint32_t* status = nullptr;

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    const Span run = admitted[index].run;
    if (*status != 0 && run.count > 0) contexts.cut(run.slot, run.start, run.count);
  }
};

}  // namespace draftgraph::kernels
