// Logits that stay sharded by vocabulary, and the summaries that ranks exchange in their place.
#pragma once

#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "core/candidate.hpp"
#include "core/random.hpp"

namespace draftgraph::kernels {

// One rank's columns of a batch's logits.
struct ShardedLogits {
  Matrix values;     // [sequences x rows_each, shard], fp32
  Buffer sequences;  // a Sequence for each
  int rows_each = 1;
  int first_token = 0;  // a multiple of kTokensPerDraw
  int vocabulary = 0;

  int batch() const noexcept { return values.rows / rows_each; }
};

// ShardedLogits as a kernel argument.
struct LogitRows {
  Strided<float> values;
  const Sequence* sequences = nullptr;
  int batch = 0;
  int rows_each = 0;
  int columns = 0;
  int first_token = 0;
  int vocabulary = 0;

  static LogitRows declare(Launch& launch, const ShardedLogits& logits, AccessMode mode) {
    return {{launch.declare<float>(logits.values.buffer, mode), logits.values.stride},
            launch.reads<Sequence>(logits.sequences.slice(0, logits.batch() * sizeof(Sequence))),
            logits.batch(),
            logits.rows_each,
            logits.values.columns,
            logits.first_token,
            logits.vocabulary};
  }

  DRAFTGRAPH_PORTABLE int rows() const { return batch * rows_each; }
  DRAFTGRAPH_PORTABLE int row(int sequence, int offset) const {
    return sequence * rows_each + offset;
  }
  DRAFTGRAPH_PORTABLE bool owns(int token) const {
    return token >= first_token && token - first_token < columns;
  }
  // Whatever went wrong earlier, the result is safe to index with.
  DRAFTGRAPH_PORTABLE int valid_token(int token) const {
    return token >= 0 && token < vocabulary ? token : 0;
  }
};

DRAFTGRAPH_PORTABLE inline float inverse_temperature(const SeededSampling& sampling) {
  return is_greedy(sampling) ? 1 : reciprocal(sampling.temperature);
}

// A softmax numerator. Equal infinities give 1 rather than NaN.
DRAFTGRAPH_PORTABLE inline float softmax_weight(float logit, float max, float inverse_temperature) {
  return logit == max ? 1 : exponential((logit - max) * inverse_temperature);
}

// What some of a row's tokens come to: their winner, and their softmax normaliser.
struct alignas(16) Summary {
  Candidate best = 0;
  float max = -INFINITY;
  float sum = 0;

  // False for a row with a NaN or +infinity, or with nothing but -infinity.
  DRAFTGRAPH_PORTABLE bool is_valid() const { return fabsf(max) <= FLT_MAX; }

  DRAFTGRAPH_PORTABLE void merge(const Summary& other, float inverse_temperature) {
    const float joint_max = fmaxf(max, other.max);
    sum = sum * softmax_weight(max, joint_max, inverse_temperature) +
          other.sum * softmax_weight(other.max, joint_max, inverse_temperature);
    max = joint_max;
    best = better(best, other.best);
  }

  // The chance of drawing `token`, once this covers the whole row.
  DRAFTGRAPH_PORTABLE float probability(float logit, int token,
                                        const SeededSampling& sampling) const {
    if (is_greedy(sampling)) return token == token_of(best) ? 1 : 0;
    return softmax_weight(comparable(logit), max, inverse_temperature(sampling)) * reciprocal(sum);
  }
};

// Whether its rows may be read and written a Quad at a time.
inline bool has_aligned_quads(const Matrix& values) {
  return values.stride % kTokensPerDraw == 0 &&
         std::bit_cast<std::uintptr_t>(values.buffer.data()) % 16 == 0;
}

// The values of kTokensPerDraw consecutive tokens.
using Quad = std::array<float, kTokensPerDraw>;

// `column` is a multiple of 4. Columns past the row's end read as `filler`.
DRAFTGRAPH_PORTABLE inline Quad load_quad(const float* row, int column, int columns, float filler) {
#ifdef __CUDA_ARCH__
  if (column + kTokensPerDraw <= columns) {
    const float4 four = __ldcg(reinterpret_cast<const float4*>(row + column));
    return {four.x, four.y, four.z, four.w};
  }
#endif
  Quad quad{};
  for (int i = 0; i < kTokensPerDraw; ++i)
    quad[i] = column + i < columns ? row[column + i] : filler;
  return quad;
}

// It pushes nothing out of L2.
DRAFTGRAPH_PORTABLE inline void store_quad(float* row, int column, int columns, const Quad& quad,
                                           [[maybe_unused]] bool is_aligned = true) {
#ifdef __CUDA_ARCH__
  if (is_aligned && column + kTokensPerDraw <= columns) {
    __stcs(reinterpret_cast<float4*>(row + column), {quad[0], quad[1], quad[2], quad[3]});
    return;
  }
#endif
  for (int i = 0; i < kTokensPerDraw; ++i) {
    if (column + i < columns) row[column + i] = quad[i];
  }
}

// The winner is the best of `scores`, and the normaliser is over `logits`.
DRAFTGRAPH_PORTABLE inline Summary summarise(const Quad& logits, const Quad& scores,
                                             int first_token, float inverse_temperature) {
  Summary summary;
  float best_score = -INFINITY;
  int best = 0;
  for (int i = 0; i < kTokensPerDraw; ++i) {
    const float score = fminf(scores[i], INFINITY);  // as comparable(), in one instruction
    if (score > best_score) best = i;
    best_score = fmaxf(best_score, score);
    summary.max = fmaxf(summary.max, fminf(logits[i], INFINITY));
  }
  summary.best = candidate(best_score, first_token + best);
  for (const float logit : logits) {
    summary.sum += softmax_weight(fminf(logit, INFINITY), summary.max, inverse_temperature);
  }
  return summary;
}

}  // namespace draftgraph::kernels
