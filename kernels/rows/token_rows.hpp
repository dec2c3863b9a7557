// Writes the RowPlan and the tokens of a pass on the device, so that its graph needs no host.
#pragma once

#include "draftgraph/rank.hpp"
#include "rows/row_plan.hpp"

namespace draftgraph::kernels {

struct TokenRows {
  Buffer tokens;  // an int32 for each row
  RowPlan plan;
  int token_stride = 1;  // more only in a chain, whose passes embed a column of its drafts
};

// In scratch, and not yet written: `rows_each` rows for each of `runs`.
RowPlan scratch_plan(Recorder& recorder, int runs, int rows_each);

// All that follow return scratch.

// Each sequence's anchor, and then its row of `drafts`.
TokenRows lay_out_block(Recorder& recorder, const Buffer& sequences, int batch,
                        const Matrix& drafts);

// The passes of a chain, one after another. In the i-th, each sequence has one row, i positions
// past its anchor.
RowPlan plan_chain(Recorder& recorder, const Buffer& sequences, int batch, int passes);

// A batch of the Sequences in `states` that `slots` (int32, or kPaddingSlot) name. One that has
// reached its position in `ends` (int32, if given) becomes padding.
Buffer gather_sequences(Recorder& recorder, const Buffer& states, const Buffer& slots, int batch,
                        const Buffer& ends = {});

// ---- Between token_rows.cpp and token_rows.cu. Each is called once for each row that it writes.

struct BlockLayout {
  const Sequence* sequences;
  int rows_each;
  Strided<const std::int32_t> drafts;  // if null, `filler` follows the anchor
  std::int32_t filler;
  std::int32_t* tokens;
  Row* rows;

  DRAFTGRAPH_PORTABLE void operator()(int row) const {
    const int index = row / rows_each;
    const int offset = row % rows_each;
    const Sequence& sequence = sequences[index];
    rows[row] = Row::of({sequence.slot, sequence.position, rows_each}, offset);
    const bool is_draft = offset > 0 && drafts.data != nullptr;
    tokens[row] = is_draft ? drafts.row(index)[offset - 1] : offset > 0 ? filler : sequence.anchor;
  }
};

struct ChainLayout {
  const Sequence* sequences;
  int batch;
  Row* rows;

  DRAFTGRAPH_PORTABLE void operator()(int row) const {
    const Sequence& sequence = sequences[row % batch];
    rows[row] = Row::of({sequence.slot, sequence.position + row / batch, 1}, 0);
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

}  // namespace draftgraph::kernels
