// The drafter's choices. Each position follows the draft that the device chose before it.
#pragma once

#include "kernels/reference/reference.hpp"
#include "sampling/draft_outputs.hpp"

namespace draftgraph::test::reference {

// The biased logits, the drafts, and their q in whichever form `proposal` has it.
void select_chain(Reference& reference, const kernels::DraftLogits& logits, const Matrix& anchors,
                  const Proposal& proposal);

void write_confidences(Reference& reference, const kernels::ChosenDrafts& drafts,
                       const kernels::ConfidenceHead& head, const Matrix& confidences);

}  // namespace draftgraph::test::reference
