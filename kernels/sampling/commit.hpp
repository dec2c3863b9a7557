// Moves each request past a round's verdict on the device, so that the next round needs no host.
#pragma once

#include "sampling/accept.hpp"

namespace draftgraph::kernels {

// What a round produced, by place in the batch. Without a drafter the matrices are empty.
struct RoundRecord {
  Buffer verdicts;
  Matrix drafts;
  Matrix confidences;
  Matrix invalid_drafts;
};

// Moves each sequence's entries in `states` and `histories` past its verdict, and copies `round` to
// `report`. Returns a Span for each, in scratch, of the positions that the target has now
// committed.
Buffer commit_round(Recorder& recorder, const Buffer& sequences, int batch,
                    const RoundRecord& round, const Buffer& states, const RoundRecord& report,
                    const Histories& histories = {});

// ---- Between commit.cpp and commit.cu.

// Called once for each sequence.
struct RoundCommit {
  template <typename T>
  struct RowCopy {
    Strided<const T> from;
    Strided<T> to;
    int columns;

    DRAFTGRAPH_PORTABLE void operator()(int index) const {
      for (int i = 0; i < columns; ++i) to.row(index)[i] = from.row(index)[i];
    }
  };

  const Sequence* sequences;
  const Verdict* verdicts;
  Sequence* states;
  Span* committed;
  Verdict* reported_verdicts;
  RowCopy<std::int32_t> drafts;
  RowCopy<float> confidences;
  RowCopy<std::int32_t> invalid_drafts;
  Histories::View histories;

  DRAFTGRAPH_PORTABLE void count_output(int index, int slot, const Verdict& verdict) const {
    for (int i = 0; i <= verdict.accepted; ++i) {
      const int token = i < verdict.accepted ? drafts.from.row(index)[i] : verdict.token;
      if (TokenCount* count = histories.count_of(slot, token)) ++*count;
    }
  }

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    Sequence sequence = sequences[index];
    if (sequence.slot < 0) {
      committed[index] = {};
      return;
    }
    const Verdict verdict = verdicts[index];
    committed[index] = {sequence.slot, sequence.position, verdict.accepted + 1};
    sequence.position += verdict.accepted + 1;
    sequence.anchor = verdict.token;
    ++sequence.round;
    states[sequence.slot] = sequence;
    if (sequence.sampling.is_penalised) count_output(index, sequence.slot, verdict);
    reported_verdicts[index] = verdict;
    drafts(index);
    confidences(index);
    invalid_drafts(index);
  }
};

}  // namespace draftgraph::kernels
