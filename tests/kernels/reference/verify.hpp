// The target's side of a round.
#pragma once

#include "kernels/reference/reference.hpp"
#include "sampling/logits.hpp"

namespace draftgraph::test::reference {

// Copies of what the ops leave in their records.
struct Judgement {
  Matrix floors;       // [rows, 1], of each RowDistribution
  Matrix normalisers;  // the same
  Matrix verdicts;     // [sequences, the fields of a Verdict]
};

// find_distribution(), judge_drafts() and draw_next_token(), for a valid proposal.
void verify(Reference& reference, const kernels::ShardedLogits& target, const Proposal& proposal,
            const Judgement& out);

}  // namespace draftgraph::test::reference
