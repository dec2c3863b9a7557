// What follows the select chain: dense q, the confidences, and each sequence's DraftFault.
#pragma once

#include "rows/slot_contexts.hpp"
#include "sampling/select.hpp"

namespace draftgraph::kernels {

struct ConfidenceHead {
  Buffer weight;  // fp32: the hidden size, then the Markov rank if it reads that too; may be empty
  float bias = 0;
};

struct ChosenDrafts {
  DraftLogits logits;  // as select() left them
  Buffer summaries;
  Matrix tokens;
  Activations hidden;  // what the logits were made from; only confidences need it
  Buffer lost_rows;    // of the cache behind `hidden`; may be empty
  Buffer status;       // WaitStatus::on_device; may be empty
  Buffer refusals;     // from open_block(); may be empty
};

// What only a server reads. Each may be empty; DraftOutputs and DrafterOptions describe them.
struct ServerOutputs {
  Matrix checked_tokens;
  int filler_token = -1;
  Buffer fault_counts;
  Matrix logits_by_slot;
  // The sparse q that the drafts were drawn from, if they were. Only `logits_by_slot` needs it.
  Matrix top_ids;
  Matrix top_probabilities;
  Matrix normalisers;
};

// `probabilities` is like the logits and `confidences` is [batch, positions]; either may be empty.
// `faults` is [batch, 1], of DraftFault.
void write_draft_outputs(Recorder& recorder, const ChosenDrafts& drafts, const ConfidenceHead& head,
                         const Matrix& probabilities, const Matrix& confidences,
                         const Matrix& faults, const ServerOutputs& server = {});

// After that, makes q certain of the filler for each request that has no drafts. Any other q would
// not be the one that its tokens came from. `slots` has all the batch's, those too.
void write_filler_logits(Recorder& recorder, const Matrix& slots, const ChosenDrafts& drafts,
                         int first, const Matrix& faults, const ServerOutputs& server);

// ---- Between draft_outputs.cpp and draft_outputs.cu.

struct DraftReport {
  DType dtype = DType::BF16;
  LogitRows logits;
  const Summary* summaries = nullptr;
  Strided<const std::int32_t> tokens;
  Strided<const void> hidden;
  RowScale hidden_scale;
  int hidden_size = 0;
  Strided<const void> markov_w1;
  int markov_rank = 0;  // zero if the confidence head does not read it
  const float* weight = nullptr;
  float bias = 0;
  Strided<float> probabilities;
  Strided<float> confidences;
  Strided<DraftFault> faults;
  const std::int32_t* lost_rows = nullptr;
  int slots = 0;
  const std::uint32_t* status = nullptr;
  const DraftFault* refusals = nullptr;
  Strided<std::int64_t> checked_tokens;
  int filler_token = -1;
  std::uint32_t* fault_counts = nullptr;
  Strided<float> logits_by_slot;
  bool has_aligned_logits = false;
  Strided<const std::int32_t> top_ids;
  Strided<const float> top_probabilities;
  Strided<float> normalisers;

  // Of the form of q that it writes, if any.
  DRAFTGRAPH_PORTABLE int q_columns() const {
    if (logits_by_slot.data != nullptr) return logits.vocabulary;
    return probabilities.data != nullptr ? logits.columns : 0;
  }

  // The token that comes before a row's draft.
  DRAFTGRAPH_PORTABLE int previous_token(int row) const {
    const int index = row / logits.rows_each;
    const int position = row % logits.rows_each;
    return logits.valid_token(position == 0 ? logits.sequences[index].anchor
                                            : tokens.row(index)[position - 1]);
  }

  DRAFTGRAPH_PORTABLE void write_confidence(int row, float projection) const {
    confidences.row(row / logits.rows_each)[row % logits.rows_each] =
        1 / (1 + expf(-(projection + bias)));
  }

  DRAFTGRAPH_PORTABLE void write_normaliser(int row) const {
    if (normalisers.data == nullptr) return;
    const Sequence& sequence = logits.sequences[row / logits.rows_each];
    const bool is_drawn = sequence.slot >= 0 && !is_greedy(sequence.sampling);
    normalisers.row(row)[0] = summaries[row].max;
    normalisers.row(row)[1] = inverse_temperature(sequence.sampling);
    normalisers.row(row)[2] = is_drawn ? reciprocal(summaries[row].sum) : 0;
  }

  DRAFTGRAPH_PORTABLE DraftFault find_fault(int index) const {
    const Sequence& sequence = logits.sequences[index];
    const DraftFault refusal = refusals != nullptr ? refusals[index] : DraftFault::None;
    if (sequence.slot < 0 && refusal == DraftFault::None) return DraftFault::None;
    if (status != nullptr && *status != 0) return DraftFault::Stalled;
    if (refusal != DraftFault::None) return refusal;
    if (lost_rows != nullptr && (sequence.slot >= slots || lost_rows[sequence.slot] != 0)) {
      return DraftFault::NoRoom;
    }
    if (logits.valid_token(sequence.anchor) != sequence.anchor) return DraftFault::Anchor;
    bool valid = true;
    for (int i = 0; i < logits.rows_each; ++i) valid &= summaries[logits.row(index, i)].is_valid();
    return valid ? DraftFault::None : DraftFault::Logits;
  }

  DRAFTGRAPH_PORTABLE void write_fault(int index) const {
    const DraftFault fault = find_fault(index);
    *faults.row(index) = fault;
    if (checked_tokens.data == nullptr) return;
    const bool is_usable = fault == DraftFault::None && logits.sequences[index].slot >= 0;
    for (int i = 0; i < logits.rows_each; ++i)
      checked_tokens.row(index)[i] = is_usable ? tokens.row(index)[i] : filler_token;
    if (fault == DraftFault::None) return;
#ifdef __CUDA_ARCH__
    atomicAdd(&fault_counts[static_cast<int>(fault)], 1);
#else
    ++fault_counts[static_cast<int>(fault)];
#endif
  }

  // select() has written the logits of a dense, sampled q.
  DRAFTGRAPH_PORTABLE bool lacks_q(int row) const {
    const Sequence& sequence = logits.sequences[row / logits.rows_each];
    return logits_by_slot.data == nullptr ||
           (sequence.slot >= 0 && (is_greedy(sequence.sampling) || top_ids.data != nullptr));
  }

  // `kQuads` of a row's quads, `step` columns apart.
  template <int kQuads>
  DRAFTGRAPH_PORTABLE void write_q(int row, int first, int step) const {
    if (logits_by_slot.data == nullptr) return write_probabilities<kQuads>(row, first, step);
    const Sequence& sequence = logits.sequences[row / logits.rows_each];
    float* const out = logits_by_slot.row(logits.row(sequence.slot, row % logits.rows_each));
    for (int column = first; column < first + kQuads * step; column += step) {
      store_quad(out, column, logits.vocabulary, logits_of_q(row, column, sequence.sampling),
                 has_aligned_logits);
    }
  }

  // Divided by the temperature, their softmax is q.
  DRAFTGRAPH_PORTABLE Quad logits_of_q(int row, int column, const SeededSampling& sampling) const {
    Quad quad{-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    const auto set = [&](int token, float logit) {
      for (int i = 0; i < kTokensPerDraw; ++i) quad[i] = token == column + i ? logit : quad[i];
    };
    if (is_greedy(sampling)) {
      set(token_of(summaries[row].best), 0);
      return quad;
    }
    for (int place = 0; place < kTopTokens; ++place) {
      const int token = top_ids.row(row)[place];
      if (token >= column && token < column + kTokensPerDraw)
        set(token, sampling.temperature * logf(top_probabilities.row(row)[place]));
    }
    return quad;
  }

  // A greedy row's q does not depend on its logits, so those are not read.
  template <int kQuads>
  DRAFTGRAPH_PORTABLE void write_probabilities(int row, int first, int step) const {
    const SeededSampling sampling = logits.sequences[row / logits.rows_each].sampling;
    const Summary summary = summaries[row];
    std::array<Quad, kQuads> quads{};
    for (int n = 0; n < kQuads && !is_greedy(sampling); ++n)
      quads[n] = load_quad(logits.values.row(row), first + n * step, logits.columns, 0);
    for (int n = 0; n < kQuads; ++n) {
      const int column = first + n * step;
      for (int i = 0; i < kTokensPerDraw; ++i)
        quads[n][i] = summary.probability(quads[n][i], logits.first_token + column + i, sampling);
      store_quad(probabilities.row(row), column, logits.columns, quads[n]);
    }
  }
};

// Called for each row of the logits, and each lane.
struct FillerLogits {
  static constexpr int kLanes = 256;

  LogitRows logits;
  Integers slots;
  int first = 0;
  int slot_count = 0;
  Strided<const DraftFault> faults;
  int filler_token = 0;
  Strided<float> logits_by_slot;

  DRAFTGRAPH_PORTABLE void operator()(int row, int lane) const {
    const int index = row / logits.rows_each;
    if (logits.sequences[index].slot >= 0 && *faults.row(index) == DraftFault::None) return;
    const int slot = slots.at(first + index);
    if (slot < 0 || slot >= slot_count || Contexts::repeats(slots, first + index, slot)) return;
    float* const out = logits_by_slot.row(logits.row(slot, row % logits.rows_each));
    for (int token = lane; token < logits.vocabulary; token += kLanes)
      out[token] = token == filler_token ? 0 : -INFINITY;
  }
};

GpuCode draft_outputs_on_gpu(const Rank& rank, const DraftReport& report);

}  // namespace draftgraph::kernels
