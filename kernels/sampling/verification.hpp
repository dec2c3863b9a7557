// What lies between a server's tensors and the ops of accept.hpp.
#pragma once

#include "core/batch_columns.hpp"
#include "sampling/accept.hpp"

namespace draftgraph::kernels {

// Batch::logit_bias, cut to this rank's tokens, and Batch::allowed_tokens. Either may be empty.
struct LogitEdits {
  Matrix bias;
  Matrix allowed;
  int first_token = 0;
};

// `values` itself if it is fp32 with rows on 16-byte boundaries, or else such a copy in scratch.
// One that has edits or `will_change` is always a copy.
Matrix as_aligned_floats(Recorder& recorder, const Matrix& values, const LogitEdits& edits,
                         bool will_change);

// In scratch, but for a q that was given.
struct OpenVerification {
  Buffer sequences;  // whose slots are their places in the batch
  Buffer refusals;   // a DraftFault for each
  Proposal proposal;
};

OpenVerification open_verification(Recorder& recorder, const Batch& batch,
                                   const Proposal& proposal);

// Each has a row for every request; see VerifierOutputs.
struct Commitments {
  Matrix tokens;
  Matrix counts;
  Matrix next_tokens;
  Matrix faults;
};

// `status` is WaitStatus::on_device.
void report_verdicts(Recorder& recorder, const OpenVerification& verification,
                     const Buffer& verdicts, const Buffer& status, const Commitments& out);

// ---- Between verification.cpp and verification.cu.

struct Widening {
  Strided<const void> from;
  Strided<float> to;
  int rows = 0;
  int columns = 0;
  Strided<const float> bias;
  int rows_each = 1;  // that share a row of the bias
  Strided<const std::uint32_t> allowed;
  int first_token = 0;

  DRAFTGRAPH_PORTABLE float edited(int row, int column, float logit) const {
    const int token = first_token + column;
    if (allowed.data != nullptr && (allowed.row(row)[token / 32] >> (token % 32) & 1) == 0)
      return -INFINITY;
    return bias.data != nullptr ? logit + bias.row(row / rows_each)[column] : logit;
  }
};

GpuCode widen_on_gpu(const Rank& rank, DType dtype, const Widening& widening);

// These two are called once for each request.
struct VerificationOpening {
  BatchColumns batch;
  Integers drafts;
  int drafts_each = 0;
  Sequence* sequences = nullptr;
  DraftFault* refusals = nullptr;
  std::int32_t* tokens = nullptr;
  Strided<const float> min_p;

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    Sequence sequence = batch.at(index);
    if (sequence.slot >= 0) sequence.slot = index;
    sequences[index] = sequence;
    const float least =
        min_p.data != nullptr && !is_greedy(sequence.sampling) ? *min_p.row(index) : 0;
    const bool is_sound = is_valid(sequence.sampling) && least >= 0 && least <= 1;
    refusals[index] = is_sound ? DraftFault::None : DraftFault::Sampling;
    for (int i = 0; i < drafts_each; ++i) {
      tokens[index * drafts_each + i] = drafts.at(index, i);
    }
  }
};

struct VerdictReport {
  const Sequence* sequences = nullptr;
  const DraftFault* refusals = nullptr;
  const Verdict* verdicts = nullptr;
  Strided<const std::int32_t> drafts;
  const std::uint32_t* status = nullptr;
  int width = 0;
  Strided<std::int32_t> tokens;
  Strided<std::int32_t> counts;
  Strided<std::int32_t> next_tokens;
  Strided<DraftFault> faults;

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    const Verdict verdict = verdicts[index];
    const int count = sequences[index].slot < 0 ? 0 : verdict.accepted + 1;
    std::int32_t* row = tokens.row(index);
    for (int i = 0; i < width; ++i) row[i] = i + 1 < count ? drafts.row(index)[i] : -1;
    if (count > 0) row[count - 1] = verdict.token;
    *counts.row(index) = count;
    *next_tokens.row(index) = verdict.token;
    DraftFault fault = refusals[index] != DraftFault::None ? refusals[index] : verdict.fault;
    if (*status != 0) fault = DraftFault::Stalled;
    *faults.row(index) = count > 0 ? fault : DraftFault::None;
  }
};

}  // namespace draftgraph::kernels
