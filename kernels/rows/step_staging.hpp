// Turns a server's TargetStep into the records that an insert and a draft read.
#pragma once

#include "core/batch_columns.hpp"
#include "rows/tap_join.hpp"

namespace draftgraph::kernels {

struct StagedStep {
  int requests = 0;  // as many as the step has
  Buffer spans;      // a Span for each: its rows that the target kept
  Buffer sequences;  // a Sequence for each: padding unless it can draft
  // If `rows_each` is set, each request's kept rows are also copied to the start of its equal share
  // of these. A graph can then read them, wherever the server had them.
  int rows_each = 0;
  Matrix taps;
  Buffer tokens;  // int32
};

// A request whose anchor lies past `last_anchor` has no room for drafts, and so gets none.
void stage_step(Recorder& recorder, const TargetStep& step, int last_anchor,
                const StagedStep& staged);

// ---- Between step_staging.cpp and step_staging.cu.

// Called for each staged row, or else each request. Its lanes are the taps', and one more.
struct StepStaging {
  Integers slots;
  Integers offsets;
  Integers rejected;
  Integers sampled;
  Integers positions;
  Integers given_tokens;
  BatchColumns by_slot;  // the anchors, temperatures and seeds
  int slot_count = 0;
  int rows = 0;
  int last_anchor = 0;
  int rows_each = 0;
  TapJoin taps;
  Span* spans = nullptr;
  Sequence* sequences = nullptr;
  std::int32_t* tokens = nullptr;

  struct KeptRows {
    int first = 0;
    int count = 0;  // negative if they cannot be right, which the insert takes for a fault
  };

  DRAFTGRAPH_PORTABLE void operator()(int row, int lane) const {
    const int index = rows_each > 0 ? row / rows_each : row;
    const int offset = rows_each > 0 ? row % rows_each : 0;
    const KeptRows kept = find_rows(index);
    const bool is_copied = rows_each > 0 && offset < kept.count;
    if (lane < taps.lanes()) {
      if (is_copied) taps.move(kept.first + offset, row, lane);
      return;
    }
    if (is_copied && tokens != nullptr) tokens[row] = given_tokens.at(kept.first + offset);
    if (offset == 0) describe(index, kept);
  }

  DRAFTGRAPH_PORTABLE KeptRows find_rows(int index) const {
    const int first = offsets.at(index);
    const int end = offsets.at(index + 1);
    const int dropped = rejected.exists() ? rejected.at(index) : 0;
    const bool is_sound = first >= 0 && end <= rows && dropped >= 0 && dropped <= end - first;
    return {first, is_sound ? end - first - dropped : -1};
  }

  DRAFTGRAPH_PORTABLE void describe(int index, KeptRows kept) const {
    Span span;
    Sequence sequence;
    if (kept.count != 0) {
      span = {slots.at(index), kept.count > 0 ? positions.at(kept.first) : 0, kept.count};
      const int position = span.start + span.count;
      const bool has_anchor = !sampled.exists() || sampled.at(index) > 0;
      if (span.slot >= 0 && has_anchor && position <= last_anchor) {
        sequence = {span.slot, position, 0, static_cast<std::uint32_t>(position)};
        if (span.slot < slot_count) by_slot.read_settings(span.slot, sequence);
      }
    }
    spans[index] = span;
    sequences[index] = sequence;
  }
};

}  // namespace draftgraph::kernels
