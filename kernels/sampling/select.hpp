// Picks draft tokens, in one launch a rank. At each position it adds the Markov bias of the
// previous token to the logits, in place, and draws from them across all shards.
#pragma once

#include <span>

#include "gemm/product.hpp"
#include "sampling/row_reduction.hpp"

namespace draftgraph::kernels {

// The size of a sparse q.
inline constexpr int kTopTokens = 32;

// The kernel for small batches takes this many sequences at a time.
inline constexpr int kBiasRows = 8;
// It keeps this many sequences' settings in shared memory. A larger batch takes several.
inline constexpr int kMaxSelectBatch = 64;
inline constexpr int kMaxMarkovRank = 1024;
// The kernel for large batches takes this many, if they have a dense q and a bias of up to this
// rank.
inline constexpr int kMaxManyBatch = 128;
inline constexpr int kMaxManyRank = 256;

struct DraftLogits {
  ShardedLogits base;
  Matrix markov_w1;  // [vocabulary, markov rank]; empty for no bias
  Matrix markov_w2;  // [shard, markov rank]
};

// Where the biased logits of a dense, sampled q go as they are scored. Padding has none.
struct LogitCopies {
  Matrix values;            // like the logits; may be empty
  bool is_by_slot = false;  // or else by place in the batch
};

// All ranks get the same bits.
struct SelectOutputs {
  Matrix tokens;     // [batch, positions], int32
  Buffer summaries;  // a Summary for each row of the logits
  // If given, the draw is from the renormalised top 32. Both are [batch x positions, 32], best
  // first; a vocabulary of under 32 fills them out with id -1 and probability 0.
  Matrix top_ids;
  Matrix top_probabilities;
  LogitCopies copies;
  bool keeps_bias = true;  // in the logits themselves; without it, what they hold is undefined
};

// All positions in turn. `anchors` is [batch, 1], int32.
void select_chain(Recorder& recorder, const Workspace& workspace, const DraftLogits& logits,
                  const Matrix& anchors, const SelectOutputs& outputs);

// The same for greedy sequences with no bias and no top 32, from project_winners(). It reads none
// of the values of `logits`.
void select_winners(Recorder& recorder, const Workspace& workspace, const ShardedLogits& logits,
                    const Matrix& winners, const SelectOutputs& outputs);

// One position, after the tokens in `previous`. If that is empty, W1 has a row for each sequence.
void select(Recorder& recorder, const Workspace& workspace, const DraftLogits& logits,
            const Matrix& previous, const SelectOutputs& outputs, int position);

// The same for one launch's batch, on each rank's own stream, from one thread. Nothing launches
// unless all of it can. It needs pushes, since one thread cannot start the ranks' collectives one
// by one.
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
  Strided<float> copies;
  bool copies_by_slot = false;
  bool has_aligned_copies = false;
  bool keeps_bias = true;

  struct Row {
    const float* values;
    int columns;
    int first_token;
    int position;
    Sequence sequence;
    float inverse_temperature;
    float* copy;  // may be null
    bool is_copy_aligned;

    DRAFTGRAPH_PORTABLE Quad load(int column) const {
      return load_quad(values, column, columns, -INFINITY);
    }
    // What is added to the logits of `token`'s four, so that the best of a row is a draw from it.
    DRAFTGRAPH_PORTABLE Quad noise(int token) const {
      Quad four{};
      if (is_greedy(sequence.sampling)) return four;
      const RandomBits bits = draw(sequence, position, Purpose::DraftToken, token);
      for (int i = 0; i < kTokensPerDraw; ++i)
        four[i] = sequence.sampling.temperature * gumbel(bits[i]);
      return four;
    }
    DRAFTGRAPH_PORTABLE Summary score(int column) const { return score(column, load(column)); }
    DRAFTGRAPH_PORTABLE Summary score(int column, const Quad& quad) const {
      if (copy != nullptr) store_quad(copy, column, columns, quad, is_copy_aligned);
      // Most of a reduced vocabulary's logits are like this, and no noise helps them.
      const bool is_ruled_out =
          fmaxf(fmaxf(quad[0], quad[1]), fmaxf(quad[2], quad[3])) == -INFINITY;
      Quad noisy = is_ruled_out ? Quad{} : noise(first_token + column);
      for (int i = 0; i < kTokensPerDraw; ++i) noisy[i] += quad[i];
      return summarise(quad, noisy, first_token + column, inverse_temperature);
    }
    // One of the top 32, as a part of the row that is drawn from.
    DRAFTGRAPH_PORTABLE Summary score_top(Candidate top) const {
      if (top == 0) return {};
      const float logit = score_of(top);
      const int token = token_of(top);
      return {candidate(logit + noise(token)[token % kTokensPerDraw], token), logit, 1};
    }
  };

  DRAFTGRAPH_PORTABLE int rows() const { return logits.batch; }
  DRAFTGRAPH_PORTABLE bool is_sparse() const { return top_ids.data != nullptr; }
  DRAFTGRAPH_PORTABLE float* values(int index) const {
    return logits.values.row(logits.row(index, position));
  }
  DRAFTGRAPH_PORTABLE int previous_token(int index) const {
    return previous.data == nullptr ? index : logits.valid_token(*previous.row(index));
  }
  // The same at a later position of a chain.
  DRAFTGRAPH_PORTABLE Selection after(int steps) const {
    Selection later = *this;
    later.position += steps;
    if (steps > 0) later.previous = {tokens.data + (later.position - 1), tokens.stride};
    return later;
  }
  DRAFTGRAPH_PORTABLE Row open(int index) const { return open(index, logits.sequences[index]); }
  DRAFTGRAPH_PORTABLE Row open(int index, const Sequence& sequence) const {
    const bool is_copied =
        copies.data != nullptr && sequence.slot >= 0 && !is_greedy(sequence.sampling);
    return {values(index),
            logits.columns,
            logits.first_token,
            position,
            sequence,
            inverse_temperature(sequence.sampling),
            is_copied ? copies.row(logits.row(copies_by_slot ? sequence.slot : index, position))
                      : nullptr,
            has_aligned_copies};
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

// With no bias, no position waits for another, so this is a row reduction over all of them.
struct UnchainedSelection {
  LogitRows logits;
  Selection first;

  DRAFTGRAPH_PORTABLE int rows() const { return logits.rows(); }
  DRAFTGRAPH_PORTABLE Selection::Row open(int row) const {
    return first.after(row % logits.rows_each).open(row / logits.rows_each);
  }
  DRAFTGRAPH_PORTABLE void finish(int row, const Summary& whole) const {
    first.after(row % logits.rows_each).finish(row / logits.rows_each, whole);
  }
};

// The same over each tile's winner, so its `logits` have a column for each tile.
struct WinnerSelection {
  LogitRows logits;
  UnchainedSelection whole;
  Strided<const Candidate> winners;

  struct Row {
    const Candidate* winners;
    int columns;
    float inverse_temperature = 1;

    DRAFTGRAPH_PORTABLE Summary score(int column) const {
      Candidate best = 0;
      for (int i = column; i < column + kTokensPerDraw && i < columns; ++i)
        best = better(best, winners[i]);
      return {best, score_of(best)};
    }
  };

  DRAFTGRAPH_PORTABLE int rows() const { return logits.rows(); }
  DRAFTGRAPH_PORTABLE Row open(int row) const { return {winners.row(row), logits.columns}; }
  DRAFTGRAPH_PORTABLE void finish(int row, const Summary& best) const { whole.finish(row, best); }
};

// Over NCCL, ranks gather their shards' top 32 with the logits, which a lone select leaves out.
struct TopPack {
  Selection selection;
  Candidate* tops = nullptr;  // [sequence, 32]

  DRAFTGRAPH_PORTABLE void operator()(int item) const {
    const LogitRows& logits = selection.logits;
    const int index = item / kTopTokens;
    const int token =
        selection.top_ids.row(logits.row(index, selection.position))[item % kTopTokens];
    tops[item] = logits.owns(token)
                     ? candidate(selection.values(index)[token - logits.first_token], token)
                     : 0;
  }
};

struct TopMerge {
  Selection selection;
  Shards<Candidate> shards;

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    const Selection::Row row = selection.open(index);
    Candidate top[kTopTokens] = {};
    Summary whole;
    for (int place = 0; place < kTopTokens; ++place) {
      for (int i = 0; i < shards.ranks * kTopTokens; ++i) {
        const Candidate one = shards.at(i / kTopTokens, index * kTopTokens + i % kTopTokens);
        if (place == 0 || one < top[place - 1]) top[place] = better(top[place], one);
      }
      whole.merge(row.score_top(top[place]), row.inverse_temperature);
    }
    selection.finish(index, whole);
    for (int place = 0; place < kTopTokens; ++place) {
      selection.finish_top(index, place, top[place], whole);
    }
  }
};

// A block takes a segment of the vocabulary, of at most this many tiles, or several in turn.
inline constexpr int kMaxSegmentTiles = 9;

struct ChainPlan {
  int positions = 0;
  int segment_tiles = 0;
  int segments = 0;
  Summary* parts = nullptr;         // [position, sequence, segment]
  Candidate* winners = nullptr;     // [position, sequence]: the best of those, and otherwise zero
  Candidate* tile_bests = nullptr;  // [sequence, tile], in their place for the top 32
  Mailbox mailbox;
  GridSync sync;
};

GpuCode select_on_gpu(const Rank& rank, const Selection& first, const ChainPlan& plan);
// A block has one segment, of any size.
GpuCode select_many_on_gpu(const Rank& rank, const Selection& first, const ChainPlan& chain);

}  // namespace draftgraph::kernels
