// The log-probabilities of the tokens that a verification gave, and of their likeliest rivals.
#pragma once

#include "sampling/accept.hpp"

namespace draftgraph::kernels {

// Both are [requests x rows_each, columns]. Column 0 is for the row's own token, and the rest for
// the likeliest tokens in order.
struct Logprobs {
  Matrix values;
  Matrix ids;
  int rows_each = 0;  // at least the logits'
};

// `tokens` is [requests, any], with -1 past each request's last. It reads the logits of those rows
// once for each column, which needs no gather however they are sharded.
void find_logprobs(Recorder& recorder, const Workspace& workspace, const ShardedLogits& logits,
                   const Matrix& tokens, const Logprobs& out);

// ---- Between logprobs.cpp and logprobs.cu.

// A row reduction to one column. The first also finds the normaliser.
struct LogprobSearch {
  // What a row keeps from one column to the next.
  struct Progress {
    float max = 0;
    float log_sum = 0;
    Candidate last = 0;
  };

  LogitRows logits;
  Strided<const std::int32_t> tokens;
  Progress* progress = nullptr;
  int column = 0;
  int out_rows_each = 0;
  Strided<float> values;
  Strided<std::int32_t> ids;

  struct Row {
    const float* values;
    int columns;
    int first_token;
    float inverse_temperature;
    int own_token;
    Candidate below;  // zero while it looks for its own token

    DRAFTGRAPH_PORTABLE Summary score(int first) const {
      if (own_token < 0) return {};
      const Quad quad = load_quad(values, first, columns, -INFINITY);
      Summary summary = summarise(quad, quad, 0, inverse_temperature);
      summary.best = 0;
      for (int i = 0; i < kTokensPerDraw && first + i < columns; ++i) {
        const int token = first_token + first + i;
        const Candidate entry = candidate(quad[i], token);
        if (below == 0 ? token == own_token : entry < below)
          summary.best = better(summary.best, entry);
      }
      return summary;
    }
  };

  DRAFTGRAPH_PORTABLE int rows() const { return logits.rows(); }

  DRAFTGRAPH_PORTABLE Row open(int row) const {
    const int index = row / logits.rows_each;
    return {logits.values.row(row),
            logits.columns,
            logits.first_token,
            inverse_temperature(logits.sequences[index].sampling),
            tokens.row(index)[row % logits.rows_each],
            column == 0 ? 0 : progress[row].last};
  }

  DRAFTGRAPH_PORTABLE void finish(int row, const Summary& whole) const {
    const float scale = open(row).inverse_temperature;
    Progress& kept = progress[row];
    if (column == 0) kept = {whole.max, logf(whole.sum), ~Candidate{0}};
    if (column > 0) kept.last = better(whole.best, 1);  // no token is below 1
    const int out_row = row / logits.rows_each * out_rows_each + row % logits.rows_each;
    ids.row(out_row)[column] = token_of(whole.best);
    values.row(out_row)[column] =
        whole.best == 0 ? -INFINITY : (score_of(whole.best) - kept.max) * scale - kept.log_sum;
  }
};

}  // namespace draftgraph::kernels
