// Repetition, presence and frequency penalties, as transformers and vLLM define them. A row's
// history is its request's tokens up to the anchor, which are counted by token, and the drafts
// before it.
#pragma once

#include "core/batch_columns.hpp"
#include "sampling/logits.hpp"

namespace draftgraph::kernels {

// How often a token is in a request's output, with kInPrompt added if it is in the prompt.
using TokenCount = std::uint32_t;
inline constexpr TokenCount kInPrompt = 1U << 31;

struct Penalties {
  static constexpr float kMostRepetition = 1000;
  static constexpr float kLeastRepetition = 0.001F;
  static constexpr float kMostSubtracted = 100;

  float repetition = 1;
  float presence = 0;
  float frequency = 0;

  DRAFTGRAPH_PORTABLE bool are_off() const {
    return repetition == 1 && presence == 0 && frequency == 0;
  }
  DRAFTGRAPH_PORTABLE bool are_valid() const {
    return repetition >= kLeastRepetition && repetition <= kMostRepetition &&
           fabsf(presence) <= kMostSubtracted && fabsf(frequency) <= kMostSubtracted;
  }
  DRAFTGRAPH_PORTABLE float apply(float logit, TokenCount count) const {
    if (count == 0) return logit;
    const float scaled = logit < 0 ? logit * repetition : logit / repetition;
    const TokenCount in_output = count & ~kInPrompt;
    return in_output == 0 ? scaled : scaled - frequency * static_cast<float>(in_output) - presence;
  }
};

// By slot, and defined only for those whose Sequence `is_penalised`. It may be empty.
struct Histories {
  Buffer penalties;
  Matrix counts;  // a TokenCount for each of this rank's tokens
  int first_token = 0;

  // Histories as a kernel argument.
  struct View {
    const Penalties* penalties = nullptr;
    Strided<TokenCount> counts;
    int first_token = 0;
    int columns = 0;

    // Null for another rank's token.
    DRAFTGRAPH_PORTABLE TokenCount* count_of(int slot, int token) const {
      const bool is_mine = token >= first_token && token - first_token < columns;
      return is_mine ? counts.row(slot) + (token - first_token) : nullptr;
    }
  };
  View declare(Launch& launch, AccessMode mode) const {
    return {launch.reads<Penalties>(penalties),
            {launch.declare<TokenCount>(counts.buffer, mode), counts.stride},
            first_token,
            counts.columns};
  }
};

// What the penalties of a verification's logits depend on.
struct RowHistories {
  Histories histories;
  Buffer tokens;  // an int32 for each row: the anchor, and then the drafts; empty with no drafts
  Buffer rows;    // a Row for each, if they are ragged
};

// One row's penalties, in a kernel.
struct RowPenalties {
  Penalties penalties;
  const TokenCount* counts = nullptr;  // null: it has none
  const std::int32_t* drafts = nullptr;
  int earlier_drafts = 0;

  // Changes the logits of kTokensPerDraw tokens in place. Few have been seen, so most are not read.
  DRAFTGRAPH_PORTABLE void apply(float* logits, int column, int columns, int first_token) const {
    std::array<TokenCount, kTokensPerDraw> seen{};
    for (int i = 0; i < kTokensPerDraw; ++i)
      seen[i] = column + i < columns ? counts[column + i] : 0;
    for (int draft = 0; draft < earlier_drafts; ++draft) {
      const int place = drafts[draft] - (first_token + column);
      for (int i = 0; i < kTokensPerDraw; ++i) seen[i] += place == i ? 1 : 0;
    }
    for (int i = 0; i < kTokensPerDraw; ++i) {
      if (seen[i] != 0 && column + i < columns)
        logits[column + i] = penalties.apply(logits[column + i], seen[i]);
    }
  }
};

void clear_counts(Recorder& recorder, const Matrix& counts);

// Reads a server's penalties and counts its histories, in scratch and by place in the batch, which
// must be each of `sequences`' slot. Sets their `is_penalised`, and a DraftFault in `refusals` for
// one that does not fit.
Histories count_histories(Recorder& recorder, const Batch& batch, const ShardedLogits& logits,
                          const Buffer& refusals);

// ---- Between penalties.cpp and penalties.cu.

// Each is called for this many columns of each request, whatever its length.
inline constexpr int kHistoryLanes = 2048;

struct CountClearing {
  Strided<TokenCount> counts;
  int columns = 0;

  DRAFTGRAPH_PORTABLE void operator()(int row, int lane) const {
    for (int column = lane; column < columns; column += kHistoryLanes) counts.row(row)[column] = 0;
  }
};

struct HistoryCounting {
  Integers slots;
  Integers positions;
  Integers anchors;
  Strided<const float> repetition;
  Strided<const float> presence;
  Strided<const float> frequency;
  Integers history;
  int history_rows = 0;
  int history_columns = 0;
  Integers prompt_lengths;
  int vocabulary = 0;
  Histories::View out;
  Penalties* penalties = nullptr;
  Sequence* sequences = nullptr;
  DraftFault* refusals = nullptr;

  DRAFTGRAPH_PORTABLE void operator()(int index, int lane) const {
    Penalties given;
    if (repetition.data != nullptr) given.repetition = *repetition.row(index);
    if (presence.data != nullptr) given.presence = *presence.row(index);
    if (frequency.data != nullptr) given.frequency = *frequency.row(index);
    const int slot = slots.at(index);
    if (slot < 0 || given.are_off()) return;
    const int length = positions.at(index) + 1;
    const int prompt = prompt_lengths.exists() ? prompt_lengths.at(index) : length;
    const bool fits = given.are_valid() && slot < history_rows && length > 0 &&
                      length <= history_columns && prompt >= 0 && prompt <= length;
    if (lane == 0) {
      penalties[index] = given;
      sequences[index].sampling.is_penalised = fits;
      if (!fits) refusals[index] = DraftFault::Sampling;
    }
    for (int position = lane; fits && position < length; position += kHistoryLanes) {
      const int token = history.at(slot, position);
      const bool is_stale =
          position == length - 1 && anchors.exists() && token != anchors.at(index);
      if (token < 0 || token >= vocabulary || is_stale) refusals[index] = DraftFault::Sampling;
      if (TokenCount* count = out.count_of(index, token)) note(*count, position < prompt);
    }
  }

  DRAFTGRAPH_PORTABLE static void note(TokenCount& count, bool in_prompt) {
#ifdef __CUDA_ARCH__
    in_prompt ? atomicOr(&count, kInPrompt) : atomicAdd(&count, 1);
#else
    count = in_prompt ? count | kInPrompt : count + 1;
#endif
  }
};

}  // namespace draftgraph::kernels
