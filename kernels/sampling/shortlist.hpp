// Replaces the likeliest of some estimated logits with exact ones, reading only those tokens' rows
// of the head.
#pragma once

#include "gemm/product.hpp"
#include "sampling/logits.hpp"

namespace draftgraph::kernels {

// The columns are dealt out in turn to `size` groups, and each group's best is scored. That finds
// nearly what a sort would, in one pass, and however closely the likely tokens lie together.
void score_shortlist(Recorder& recorder, const Product& head, int size, const Matrix& logits);

// ---- Between shortlist.cpp and shortlist.cu.

struct Shortlist {
  Operands head;
  RowScale scale;
  int groups = 0;
  Strided<float> logits;

  // Of every `step`-th column of a group, from its `first` on.
  DRAFTGRAPH_PORTABLE Candidate best_of(int row, int group, int first, int step) const {
    Candidate best = 0;
    for (int column = group + first * groups; column < head.columns; column += step * groups) {
      best = better(best, candidate(logits.row(row)[column], column));
    }
    return best;
  }
};

GpuCode shortlist_on_gpu(const Rank& rank, const Shortlist& shortlist);

}  // namespace draftgraph::kernels
