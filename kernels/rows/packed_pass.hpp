// Lays a round and chunks of prompts end to end in one pass, and picks out the rows that need
// logits.
#pragma once

#include <span>

#include "core/elements.hpp"
#include "core/search.hpp"
#include "rows/activations.hpp"
#include "rows/ragged.hpp"

namespace draftgraph::kernels {

// The round's runs come first.
struct PassCounts {
  std::int32_t entries = 0;     // of the round
  std::int32_t round_rows = 0;  // that those share
  std::int32_t chunks = 0;
  std::int32_t draws = 0;  // the first chunks, after each of which a token is drawn
};

// What the host writes before a pass.
struct StagedPass {
  Buffer counts;  // a PassCounts
  Buffer chunks;  // a Span for each
  Buffer tokens;  // theirs, end to end
};

// What the device has of the round.
struct DraftedRound {
  Buffer sequences;     // one for each run that a pass can have; past the entries they are padding
  Matrix drafts;        // empty with no drafter
  RankedClaims ranked;  // empty if every draft is verified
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
PackedPass pack_pass(Recorder& recorder, const StagedPass& staged, const DraftedRound& round,
                     const Buffer& states, int rows, const ScoredRuns& scored);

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
  const Sequence* entries = nullptr;
  Strided<const std::int32_t> drafts;
  RowShares shares;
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
    if (item <= runs) first_scored[item] = scored_before(item);
    if (item >= rows) return;
    place(item);
    scored_rows[item] = find_scored(item);
  }

  DRAFTGRAPH_PORTABLE void open_run(int run) const {
    const int chunk = run - counts->entries;
    Sequence sequence;
    Span span;
    if (chunk < 0) {
      sequence = entries[run];
      if (sequence.slot >= 0)
        span = {sequence.slot, sequence.position, shares.of(run, counts->round_rows)};
    } else if (chunk < counts->chunks) {
      span = chunks[chunk];
      if (chunk < counts->draws) sequence = states[span.slot];
    }
    scored_sequences[run] = sequence;
    spans[run] = span;
    offsets[run + 1] = span.count;
    if (run == 0) offsets[0] = 0;
  }

  // It may be short of `round_rows`, since an entry that has reached its length takes none.
  DRAFTGRAPH_PORTABLE int round_end() const { return offsets[counts->entries]; }

  // All of the round's rows need logits, and the last of each chunk that draws.
  DRAFTGRAPH_PORTABLE int scored_before(int run) const {
    const int chunk = run - counts->entries;
    return chunk < 0 ? offsets[run] : round_end() + std::min(chunk, counts->draws);
  }
  DRAFTGRAPH_PORTABLE int find_scored(int index) const {
    const int chunk = index - round_end();
    if (chunk < 0) return index;
    return chunk < counts->draws ? offsets[counts->entries + chunk + 1] - 1 : -1;
  }

  // Rows past the end fall to the last run, which is too short for them.
  DRAFTGRAPH_PORTABLE void place(int row) const {
    const int run = upper_bound(offsets + 1, runs - 1, row);
    const Row placed = Row::of(spans[run], row - offsets[run]);
    planned[row] = placed;
    if (placed.is_padding()) {
      tokens[row] = 0;
    } else if (run >= counts->entries) {
      tokens[row] = chunk_tokens[row - round_end()];
    } else {
      tokens[row] = placed.offset > 0 ? drafts.row(run)[placed.offset - 1] : entries[run].anchor;
    }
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
