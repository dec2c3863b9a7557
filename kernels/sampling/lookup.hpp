// Prompt lookup: guesses that a text goes on as it did after the last time that its ending came up.
#pragma once

#include <algorithm>

#include "rows/cache_spec.hpp"
#include "rows/token_rows.hpp"
#include "sampling/logits.hpp"

namespace draftgraph::kernels {

// The texts are kept in pages, with each token where a position's K would be.
inline constexpr KvShape kTextShape{.heads = 1, .head_size = 8};

void store_tokens(Recorder& recorder, const CacheGroup& texts, const TokenRows& rows);

// Gives each guess a logit of zero, and every other token minus infinity.
void look_up(Recorder& recorder, const CacheGroup& texts, const ShardedLogits& logits);

// ---- Between lookup.cpp and lookup.cu.

struct Texts {
  KvPages pages;
  int element_bytes = 0;

  // Null if the position has no block.
  DRAFTGRAPH_PORTABLE std::int32_t* find(int slot, int position) const {
    const std::ptrdiff_t offset = pages.offset_of(slot, position);
    if (offset < 0) return nullptr;
    return reinterpret_cast<std::int32_t*>(static_cast<char*>(pages.planes[0]) +
                                           offset * element_bytes);
  }
  DRAFTGRAPH_PORTABLE int token(const Sequence& sequence, int position) const {
    if (position == sequence.position) return sequence.anchor;
    const std::int32_t* stored = find(sequence.slot, position);
    return stored != nullptr ? *stored : -1;
  }
};

// Called once for each row.
struct TokenStore {
  Texts texts;
  RowPlaces places;
  const std::int32_t* tokens = nullptr;

  DRAFTGRAPH_PORTABLE void operator()(int row) const {
    const Row place = places.rows[row];
    if (place.is_padding()) return;
    if (std::int32_t* to = texts.find(place.run.slot, place.index())) {
      *to = tokens[row];
    } else {
      texts.pages.note_lost_row(place.run.slot);
    }
  }
};

// A group for each sequence. Its searchers share the text, and each draft then takes their best.
struct TextSearch {
  static constexpr int kPhases = 2;
  static constexpr int kSearchers = 256;
  static constexpr int kLongestMatch = 4;

  // Its length, and then the position where it ends, so that the longest and latest is greatest.
  using Match = std::uint64_t;

  Texts texts;
  const Sequence* sequences = nullptr;
  int drafts = 0;
  Strided<Match> matches;
  std::int32_t* guesses = nullptr;

  DRAFTGRAPH_PORTABLE int items(int /*index*/, int phase) const {
    return phase == 0 ? kSearchers : drafts;
  }
  DRAFTGRAPH_PORTABLE void operator()(int index, int phase, int item) const {
    Sequence sequence = sequences[index];
    if (sequence.slot < 0) sequence.position = 0;
    if (phase == 0) {
      matches.row(index)[item] = search(sequence, item);
      return;
    }
    Match best = 0;
    for (int i = 0; i < kSearchers; ++i) best = std::max(best, matches.row(index)[i]);
    // With no match it repeats the anchor. A guess that reaches the anchor goes round again.
    const int next = best == 0 ? sequence.position : static_cast<int>(best & 0xffffffff) + 1;
    guesses[index * drafts + item] =
        texts.token(sequence, next + item % (sequence.position + 1 - next));
  }

  DRAFTGRAPH_PORTABLE Match search(const Sequence& sequence, int first) const {
    Match best = 0;
    for (int end = first; end < sequence.position; end += kSearchers) {
      int length = 0;
      while (length < kLongestMatch && length <= end &&
             texts.token(sequence, end - length) ==
                 texts.token(sequence, sequence.position - length)) {
        ++length;
      }
      if (length > 0)
        best = std::max(best, static_cast<Match>(length) << 32 | static_cast<Match>(end));
    }
    return best;
  }
};

// Called once for each logit.
struct CertainLogits {
  const std::int32_t* guesses = nullptr;
  LogitRows logits;

  DRAFTGRAPH_PORTABLE void operator()(int row, int column) const {
    const bool is_guess = logits.first_token + column == logits.valid_token(guesses[row]);
    logits.values.row(row)[column] = is_guess ? 0 : -INFINITY;
  }
};

}  // namespace draftgraph::kernels
