// Picks one position's draft token for each sequence, in one launch a rank: adds the Markov bias of
// the previous token to that position's logits, in place, and draws from them across all shards.
#pragma once

#include <span>

#include "ops/product.hpp"
#include "support/row_reduction.hpp"

namespace draftgraph::kernels {

// The size of a sparse q.
inline constexpr int kTopTokens = 32;

struct DraftLogits {
  ShardedLogits base;
  Matrix markov_w1;  // [vocabulary, markov rank]; empty for no bias
  Matrix markov_w2;  // [shard, markov rank]
};

// All ranks get the same bits.
struct SelectOutputs {
  Matrix tokens;     // [batch, positions], int32
  Buffer summaries;  // a Summary for each row of the logits
  // If given, the draw is from the renormalised top 32. Both are [batch x positions, 32], best
  // first; a vocabulary of under 32 fills them out with id -1 and probability 0.
  Matrix top_ids;
  Matrix top_probabilities;
};

// `previous` is [batch, 1], int32. The batch is at most kMaxSkinnyRows.
void select(Recorder& recorder, const Workspace& workspace, const DraftLogits& logits,
            const Matrix& previous, const SelectOutputs& outputs, int position);

// The same on each rank's own stream, from one thread. Nothing launches unless all of it can.
void select(std::span<const Workspace* const> ranks, std::span<const DraftLogits> logits,
            std::span<const Matrix> previous, std::span<const SelectOutputs> outputs, int position);

// ---- Between select.cpp and select.cu.

// A row reduction whose rows are the sequences.
struct Selection {
  LogitRows logits;
  int position = 0;
  Operands markov;  // its input is W1; no depth means no bias
  Strided<const std::int32_t> previous;
  Strided<std::int32_t> tokens;
  Summary* summaries = nullptr;
  Strided<std::int32_t> top_ids;
  Strided<float> top_probabilities;
  Candidate* tile_bests = nullptr;  // [sequence, tile], for the top 32

  struct Row {
    const float* values;
    int columns;
    int first_token;
    int position;
    Sequence sequence;
    float inverse_temperature;

    DRAFTGRAPH_PORTABLE Quad load(int column) const {
      return load_quad(values, column, columns, -INFINITY);
    }
    DRAFTGRAPH_PORTABLE Quad perturb(Quad scores, int token) const {
      if (is_greedy(sequence.sampling)) return scores;
      const RandomBits bits = draw(sequence, position, Purpose::DraftToken, token);
      for (int i = 0; i < kTokensPerDraw; ++i) {
        scores[i] += sequence.sampling.temperature * gumbel(bits[i]);
      }
      return scores;
    }
    DRAFTGRAPH_PORTABLE Summary score(int column) const {
      const Quad quad = load(column);
      const int token = first_token + column;
      return summarise(quad, perturb(quad, token), token, inverse_temperature);
    }
    // One of the top 32, as a part of the row that is drawn from.
    DRAFTGRAPH_PORTABLE Summary score_top(Candidate top) const {
      if (top == 0) return {};
      const float logit = score_of(top);
      const int token = token_of(top);
      const Quad scores = perturb({logit, logit, logit, logit}, token);
      return {candidate(scores[token % kTokensPerDraw], token), logit, 1};
    }
  };

  DRAFTGRAPH_PORTABLE int rows() const { return logits.batch; }
  DRAFTGRAPH_PORTABLE bool is_sparse() const { return top_ids.data != nullptr; }
  DRAFTGRAPH_PORTABLE float* values(int index) const {
    return logits.values.row(logits.row(index, position));
  }
  DRAFTGRAPH_PORTABLE int previous_token(int index) const {
    return logits.valid_token(*previous.row(index));
  }
  DRAFTGRAPH_PORTABLE Row open(int index) const {
    const Sequence sequence = logits.sequences[index];
    return {values(index), logits.columns, logits.first_token,
            position,      sequence,       inverse_temperature(sequence.sampling)};
  }
  DRAFTGRAPH_PORTABLE void finish(int index, const Summary& whole) const {
    tokens.row(index)[position] = logits.valid_token(token_of(whole.best));
    summaries[logits.row(index, position)] = whole;
  }
  DRAFTGRAPH_PORTABLE void finish_top(int index, int place, Candidate top,
                                      const Summary& whole) const {
    const int row = logits.row(index, position);
    top_ids.row(row)[place] = token_of(top);
    top_probabilities.row(row)[place] =
        top == 0
            ? 0
            : whole.probability(score_of(top), token_of(top), logits.sequences[index].sampling);
  }
};

GpuCode select_on_gpu(const Rank& rank, const Selection& selection, const ReductionPlan& plan);

}  // namespace draftgraph::kernels
