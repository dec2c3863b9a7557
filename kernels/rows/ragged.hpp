// Shares a fixed number of verified rows among a batch's drafts, by their confidences.
#pragma once

#include "rows/bookkeeping.hpp"

namespace draftgraph::kernels {

// Sequences whose runs of rows differ in length, and lie end to end.
struct RaggedRuns {
  RowLayout layout;   // whose `rows_each` is the most that a run can have
  Buffer first_rows;  // an int32 for each run, and one for the end of the last
};

struct RaggedBlock {
  TokenRows rows;  // with a Span for every row
  RaggedRuns runs;
  Buffer row_sequences;  // each row's Sequence
};

// Gives each sequence a row for its anchor, and the rest of `rows` to the drafts that are likeliest
// to survive: whose confidences, up to their own, have the greatest product. Padding takes what is
// left. All but `first_rows` is scratch.
//
// A draft's confidence depends on earlier tokens alone, and ties go to the earlier position. So
// whether a draft is verified never depends on its own token or a later one, and sampling stays
// exact.
RaggedBlock allot_rows(Recorder& recorder, const Buffer& sequences, int batch, int rows,
                       const Matrix& drafts, const Matrix& confidences, const Buffer& first_rows);

// ---- Between ragged.cpp and ragged.cu.

// One group. A place is one of the `rows_each` rows that a sequence could have.
struct RowAllotment {
  static constexpr int kPhases = 4;

  Strided<const float> confidences;
  Strided<const std::int32_t> drafts;
  const Sequence* sequences = nullptr;
  int batch = 0;
  int rows_each = 0;
  int rows = 0;
  Candidate* claims = nullptr;        // by place
  std::uint8_t* is_chosen = nullptr;  // by place
  std::int32_t* first_rows = nullptr;
  Span* runs = nullptr;
  std::int32_t* tokens = nullptr;
  Span* row_spans = nullptr;
  Sequence* row_sequences = nullptr;

  DRAFTGRAPH_PORTABLE int places() const { return batch * rows_each; }
  DRAFTGRAPH_PORTABLE int items(int /*group*/, int phase) const {
    if (phase == 0) return batch;
    return phase == 2 ? batch + 1 : places();
  }
  DRAFTGRAPH_PORTABLE void operator()(int /*group*/, int phase, int item) const {
    if (phase == 0) stake_claims(item);
    if (phase == 1) choose(item);
    if (phase == 2) count_rows_before(item);
    if (phase == 3) lay_out(item / rows_each, item % rows_each);
  }

  DRAFTGRAPH_PORTABLE void stake_claims(int index) const {
    const bool is_padding = sequences[index].slot < 0;
    float survival = 1;  // an anchor's, which wins every tie
    for (int offset = 0; offset < rows_each; ++offset) {
      if (offset > 0) survival *= as_chance(confidences.row(index)[offset - 1]);
      claims[index * rows_each + offset] =
          candidate(is_padding ? -1 : survival, offset * batch + index);
    }
  }
  // NaN counts as no chance.
  DRAFTGRAPH_PORTABLE static float as_chance(float confidence) {
    return confidence > 0 ? fminf(confidence, 1) : 0;
  }

  DRAFTGRAPH_PORTABLE void choose(int place) const {
    const Candidate mine = claims[place];
    int stronger = 0;
    for (int other = 0; other < places(); ++other) stronger += claims[other] > mine ? 1 : 0;
    is_chosen[place] = stronger < rows ? 1 : 0;
  }

  DRAFTGRAPH_PORTABLE void count_rows_before(int index) const {
    int count = 0;
    for (int place = 0; place < index * rows_each; ++place) count += is_chosen[place];
    first_rows[index] = count;
  }

  DRAFTGRAPH_PORTABLE void lay_out(int index, int offset) const {
    const Sequence sequence = sequences[index];
    const bool is_padding = sequence.slot < 0;
    const int count = first_rows[index + 1] - first_rows[index];
    if (offset == 0) runs[index] = {sequence.slot, sequence.position, is_padding ? 0 : count};
    if (offset >= count) return;
    const int row = first_rows[index] + offset;
    tokens[row] = offset == 0 ? sequence.anchor : drafts.row(index)[offset - 1];
    row_spans[row] = {sequence.slot, sequence.position + offset, is_padding ? 0 : 1};
    row_sequences[row] = sequence;
  }
};

}  // namespace draftgraph::kernels
