// The small ops around a drafter's head.
#pragma once

#include "kernels/reference/reference.hpp"
#include "sampling/markov_cell.hpp"

namespace draftgraph::test::reference {

void normalise(Reference& reference, const Matrix& sums, const kernels::NormWeights& weights,
               const Matrix& out);

void score_shortlist(Reference& reference, const kernels::Product& head, int size,
                     const Matrix& logits);

// `step.state` is what the cell started from. Only a recurrent one has a `next_state`.
void step_markov_cell(Reference& reference, const kernels::MarkovCell& cell,
                      const kernels::CellStep& step, const Matrix& latents,
                      const Matrix& next_state);

}  // namespace draftgraph::test::reference
