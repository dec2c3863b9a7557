#pragma once

#include "sampling/select.hpp"

namespace draftgraph {

// Draws one batch's drafts from a method's logits.
struct Chooser {
  Recorder& recorder;
  const kernels::Workspace& workspace;
  kernels::SelectOutputs outputs;
  Matrix anchors;  // [batch, 1]
  Matrix forced;   // [batch, drafts]; if given, each draft follows these and not the earlier drafts
  bool takes_likeliest = false;  // in every row, and keeps no other token's chance

  const Matrix& chain() const { return forced.empty() ? outputs.tokens : forced; }
  // [batch, 1]: the tokens before those at `position`.
  Matrix previous(int position) const {
    return position == 0 ? anchors
                         : chain().slice_rows(0, anchors.rows).slice_columns(position - 1, 1);
  }

  void choose(const kernels::DraftLogits& logits, int position) const {
    kernels::select(recorder, workspace, logits, previous(position), outputs, position);
  }
  void choose_all(const kernels::DraftLogits& logits) const {
    if (forced.empty()) return kernels::select_chain(recorder, workspace, logits, anchors, outputs);
    for (int position = 0; position < logits.base.rows_each; ++position) choose(logits, position);
  }
};

}  // namespace draftgraph
