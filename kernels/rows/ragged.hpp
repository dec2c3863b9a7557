// Shares a fixed number of verified rows among a batch's drafts, by their confidences.
#pragma once

#include <span>

#include "core/candidate.hpp"
#include "core/search.hpp"
#include "rows/token_rows.hpp"

namespace draftgraph::kernels {

// Runs that differ in length, and lie end to end.
struct RaggedBlock {
  TokenRows rows;
  Buffer first_rows;     // an int32 for each run, and one for the end of the last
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

// The first half of that, for a caller whose count of rows is on the device. In scratch.
struct RankedClaims {
  Buffer claims;  // a Candidate for each row that a sequence could have
  Buffer sorted;
};
RankedClaims rank_claims(Recorder& recorder, const Buffer& sequences, int batch,
                         const Matrix& confidences);

// RankedClaims as a kernel argument.
struct RowShares {
  const Candidate* claims = nullptr;
  const Candidate* sorted = nullptr;
  int rows_each = 0;

  static RowShares declare(Launch& launch, const RankedClaims& ranked, int rows_each) {
    return {launch.reads<Candidate>(ranked.claims), launch.reads<Candidate>(ranked.sorted),
            rows_each};
  }

  // A sequence's part of `rows`. With no claims, each has all of its own.
  DRAFTGRAPH_PORTABLE int of(int index, int rows) const {
    if (claims == nullptr) return rows_each;
    int count = 0;
    for (int offset = 0; offset < rows_each; ++offset)
      count += claims[index * rows_each + offset] >= sorted[rows - 1] ? 1 : 0;
    return count;
  }
};

// For runs whose `first_rows` are written already. Rows past the last run are padding.
RaggedBlock lay_out_ragged(Recorder& recorder, const Buffer& sequences, int batch, int rows,
                           const Matrix& drafts, const Buffer& first_rows);

// NaN counts as no chance.
DRAFTGRAPH_PORTABLE inline float as_chance(float confidence) {
  return confidence > 0 ? fminf(confidence, 1) : 0;
}

// ---- Between ragged.cpp and ragged.cu.

// Called once for each sequence. Each row that it could have gets a claim, weaker than the last.
struct RowClaims {
  Strided<const float> confidences;
  const Sequence* sequences = nullptr;
  int batch = 0;
  int rows_each = 0;
  Candidate* claims = nullptr;

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    const bool is_padding = sequences[index].slot < 0;
    float survival = 1;  // an anchor's, which wins every tie
    for (int offset = 0; offset < rows_each; ++offset) {
      if (offset > 0 && !is_padding) survival *= as_chance(confidences.row(index)[offset - 1]);
      claims[index * rows_each + offset] =
          candidate(is_padding ? -1 : survival, offset * batch + index);
    }
  }
};

// Called once for each row.
struct RaggedLayout {
  Strided<const std::int32_t> drafts;
  const Sequence* sequences = nullptr;
  int batch = 0;
  const std::int32_t* first_rows = nullptr;
  std::int32_t* tokens = nullptr;
  Row* rows = nullptr;
  Sequence* row_sequences = nullptr;

  DRAFTGRAPH_PORTABLE int count(int index) const {
    return first_rows[index + 1] - first_rows[index];
  }

  DRAFTGRAPH_PORTABLE void operator()(int row) const {
    const int index = upper_bound(first_rows + 1, batch - 1, row);
    place(index, row - first_rows[index]);
  }

  DRAFTGRAPH_PORTABLE void place(int index, int offset) const {
    const Sequence sequence = offset < count(index) ? sequences[index] : Sequence{};
    const int row = first_rows[index] + offset;
    const bool is_draft = offset > 0 && sequence.slot >= 0;
    tokens[row] = is_draft ? drafts.row(index)[offset - 1] : sequence.anchor;
    rows[row] = Row::of({sequence.slot, sequence.position, count(index)}, offset);
    row_sequences[row] = sequence;
  }
};

// One group.
struct RowAllotment {
  enum Phase : std::uint8_t { kCountRows, kLayOut, kPhases };

  RowShares shares;
  int rows = 0;
  std::int32_t* first_rows = nullptr;
  RaggedLayout layout;

  DRAFTGRAPH_PORTABLE int items(int /*group*/, int phase) const {
    return phase == kCountRows ? layout.batch : layout.batch * shares.rows_each;
  }
  DRAFTGRAPH_PORTABLE std::span<std::int32_t> scanned(int /*group*/, int phase) const {
    return {first_rows + 1, static_cast<std::size_t>(phase == kCountRows ? layout.batch : 0)};
  }
  DRAFTGRAPH_PORTABLE static std::int32_t combine(std::int32_t a, std::int32_t b) { return a + b; }

  DRAFTGRAPH_PORTABLE void operator()(int /*group*/, int phase, int item) const {
    if (phase == kCountRows) return count_rows(item);
    const int index = item / shares.rows_each;
    const int offset = item % shares.rows_each;
    if (offset < layout.count(index)) layout.place(index, offset);
  }

  DRAFTGRAPH_PORTABLE void count_rows(int index) const {
    first_rows[index + 1] = shares.of(index, rows);
    if (index == 0) first_rows[0] = 0;
  }
};

}  // namespace draftgraph::kernels
