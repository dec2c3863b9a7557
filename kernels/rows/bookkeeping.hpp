// The small steps that keep a round's state on the device, so that its graph needs no host.
#pragma once

#include "sampling/accept.hpp"

namespace draftgraph::kernels {

// Token rows for a decoder, and the positions they stand for.
struct TokenRows {
  Buffer tokens;  // int32
  RowLayout layout;
};

// Each sequence's anchor, then its row of `drafts`, or `filler` if that is empty. Scratch.
TokenRows lay_out_block(Recorder& recorder, const Buffer& sequences, int batch, int rows_each,
                        const Matrix& drafts, std::int32_t filler);

// One row for each sequence, `offset` positions past its anchor. `tokens` is [batch, 1]. Scratch.
TokenRows lay_out_step(Recorder& recorder, const Buffer& sequences, const Matrix& tokens,
                       int offset);

// A batch of the Sequences in `states` that `slots` (int32, or kPaddingSlot) name. One that has
// reached its position in `ends` (int32, if given) becomes padding. Scratch.
Buffer gather_sequences(Recorder& recorder, const Buffer& states, const Buffer& slots, int batch,
                        const Buffer& ends = {});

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

// ---- Between bookkeeping.cpp and bookkeeping.cu. Each is called once for each sequence, on
// either.

struct BlockLayout {
  const Sequence* sequences;
  int rows_each;
  Strided<const std::int32_t> drafts;
  std::int32_t filler;
  Strided<std::int32_t> tokens;
  Span* spans;

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    const Sequence sequence = sequences[index];
    spans[index] = {sequence.slot, sequence.position, sequence.slot < 0 ? 0 : rows_each};
    tokens.row(index)[0] = sequence.anchor;
    for (int i = 1; i < rows_each; ++i) {
      tokens.row(index)[i] = drafts.data != nullptr ? drafts.row(index)[i - 1] : filler;
    }
  }
};

struct StepLayout {
  const Sequence* sequences;
  Strided<const std::int32_t> chosen;
  int offset;
  std::int32_t* tokens;
  Span* spans;

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    const Sequence sequence = sequences[index];
    spans[index] = {sequence.slot, sequence.position + offset, sequence.slot < 0 ? 0 : 1};
    tokens[index] = *chosen.row(index);
  }
};

struct SequenceGather {
  const Sequence* states;
  const std::int32_t* slots;
  const std::int32_t* ends;
  Sequence* batch;

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    const std::int32_t slot = slots[index];
    const Sequence sequence = slot < 0 ? Sequence{} : states[slot];
    batch[index] = ends != nullptr && sequence.position >= ends[index] ? Sequence{} : sequence;
  }
};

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
