// What lies between a server's tensors and the ops of accept.hpp.
#pragma once

#include "core/batch_columns.hpp"
#include "sampling/accept.hpp"

namespace draftgraph::kernels {

// `values` itself if it is fp32 with rows on 16-byte boundaries, or else such a copy in scratch.
// One that `will_change` is always a copy.
Matrix as_aligned_floats(Recorder& recorder, const Matrix& values, bool will_change);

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

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    Sequence sequence = batch.at(index);
    if (sequence.slot >= 0) sequence.slot = index;
    sequences[index] = sequence;
    refusals[index] = is_valid(sequence.sampling) ? DraftFault::None : DraftFault::Sampling;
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
