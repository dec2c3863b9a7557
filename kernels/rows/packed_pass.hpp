// Lays chunks of several prompts end to end in one pass, and picks out the rows that need logits.
#pragma once

#include <span>

#include "core/elements.hpp"
#include "core/search.hpp"
#include "rows/activations.hpp"
#include "rows/token_rows.hpp"

namespace draftgraph::kernels {

struct PassCounts {
  std::int32_t chunks = 0;
  std::int32_t draws = 0;  // the first chunks, after each of which a token is drawn
};

// What the host writes before a pass.
struct StagedPass {
  Buffer counts;  // a PassCounts
  Buffer chunks;  // a Span for each
  Buffer tokens;  // theirs, end to end
};

// The runs that need logits, and where those lie, as in a RaggedBlock. The rest are padding.
struct ScoredRuns {
  Buffer sequences;
  Buffer first_rows;

  int count() const noexcept { return static_cast<int>(sequences.size() / sizeof(Sequence)); }
};

// All in scratch.
struct PackedPass {
  TokenRows rows;
  Buffer spans;        // one for each run
  Buffer offsets;      // an int32 for each run, and one for the end of the last
  Buffer scored_rows;  // an int32 for each row: those that need logits, and then -1
};

// `states` has a Sequence for each slot. There are at most as many runs as `scored` has room for.
PackedPass pack_pass(Recorder& recorder, const StagedPass& staged, const Buffer& states, int rows,
                     const ScoredRuns& scored);

// To the first rows of `to`, which has one sum of squares a row. Its other rows are left alone.
void gather_scored_rows(Recorder& recorder, const PackedPass& pass, const Activations& from,
                        const Activations& to);

// ---- Between packed_pass.cpp and packed_pass.cu.

// One group.
struct PassPacking {
  enum Phase : std::uint8_t { kCountRows, kPlaceRows, kPhases };

  const PassCounts* counts = nullptr;
  const Span* chunks = nullptr;
  const std::int32_t* chunk_tokens = nullptr;
  const Sequence* states = nullptr;
  int runs = 0;
  int rows = 0;
  Span* spans = nullptr;
  std::int32_t* offsets = nullptr;
  std::int32_t* tokens = nullptr;
  Row* planned = nullptr;
  std::int32_t* scored_rows = nullptr;
  Sequence* scored_sequences = nullptr;
  std::int32_t* first_scored = nullptr;

  DRAFTGRAPH_PORTABLE int items(int /*group*/, int phase) const {
    return phase == kCountRows ? runs : std::max(rows, runs + 1);
  }
  DRAFTGRAPH_PORTABLE std::span<std::int32_t> scanned(int /*group*/, int phase) const {
    return {offsets + 1, static_cast<std::size_t>(phase == kCountRows ? runs : 0)};
  }
  DRAFTGRAPH_PORTABLE static std::int32_t combine(std::int32_t a, std::int32_t b) { return a + b; }

  DRAFTGRAPH_PORTABLE void operator()(int /*group*/, int phase, int item) const {
    if (phase == kCountRows) return open_run(item);
    if (item <= runs) first_scored[item] = std::min(item, counts->draws);
    if (item >= rows) return;
    place(item);
    scored_rows[item] = item < counts->draws ? offsets[item + 1] - 1 : -1;
  }

  DRAFTGRAPH_PORTABLE void open_run(int run) const {
    spans[run] = run < counts->chunks ? chunks[run] : Span{};
    scored_sequences[run] = run < counts->draws ? states[chunks[run].slot] : Sequence{};
    offsets[run + 1] = spans[run].count;
    if (run == 0) offsets[0] = 0;
  }

  // Rows past the end fall to the last run, which is too short for them.
  DRAFTGRAPH_PORTABLE void place(int row) const {
    const int run = upper_bound(offsets + 1, runs - 1, row);
    planned[row] = Row::of(spans[run], row - offsets[run]);
    tokens[row] = planned[row].is_padding() ? 0 : chunk_tokens[row];
  }
};

// Called once for each value.
struct ScoredRowGather {
  const std::int32_t* scored_rows = nullptr;
  Elements from;
  RowScale from_scale;
  Elements to;
  Strided<float> to_squares;

  DRAFTGRAPH_PORTABLE void operator()(int row, int column) const {
    const int source = scored_rows[row];
    if (source < 0) return;
    to.set(row, column, from.get(source, column));
    if (column == 0 && to_squares.data != nullptr)
      *to_squares.row(row) = from_scale.sum_of_squares(source);
  }
};

}  // namespace draftgraph::kernels
