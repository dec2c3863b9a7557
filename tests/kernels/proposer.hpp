#pragma once

#include "kernels/reference/select.hpp"
#include "kernels/scenario.hpp"
#include "sampling/accept.hpp"
#include "sampling/draft_outputs.hpp"

namespace draftgraph::test {

// A select chain and the outputs that follow it, as a drafter runs them.
class Proposer {
 public:
  Proposer(Rig& rig, const kernels::DraftLogits& logits, bool sparse) : sparse_(sparse) {
    const kernels::ShardedLogits& base = logits.base;
    const int rows = base.values.rows;
    proposal = {
        rig.output("drafts", DType::I32, base.batch(), base.rows_each),
        rig.output("q", DType::F32, rows, sparse ? kernels::kTopTokens : base.values.columns,
                   sparse ? Agreement::AllRanks : Agreement::OneRank),
        sparse ? rig.output("top ids", DType::I32, rows, kernels::kTopTokens) : Matrix{}};
    faults = rig.output("faults", DType::I32, base.batch(), 1);
    confidences_ = rig.output("confidences", DType::F32, base.batch(), base.rows_each);
    drafts_ = {logits, rig.rank.allocate(rows * sizeof(kernels::Summary)), proposal.tokens,
               rig.normed_input(rows)};
    head_ = {rig.rank.allocate_copy(
                 random_floats(rig.shape.hidden + logits.markov_w1.columns, 0, 0.03F, 0)),
             0.1F};
    anchors_ = upload_matrix(rig.rank, DType::I32, 1, std::vector<float>(base.batch(), 5));
  }

  void propose(Recorder& recorder, const kernels::Workspace& workspace) const {
    const kernels::SelectOutputs chosen{proposal.tokens, drafts_.summaries, proposal.top_ids,
                                        sparse_ ? proposal.probabilities : Matrix{}};
    kernels::select_chain(recorder, workspace, drafts_.logits, anchors_, chosen);
    kernels::write_draft_outputs(recorder, drafts_, head_,
                                 sparse_ ? Matrix{} : proposal.probabilities, confidences_, faults);
  }

  // For usable logits. If they get a bias, the rig must watch them.
  void expect(reference::Reference& reference) const {
    select_chain(reference, drafts_.logits, anchors_, proposal);
    write_confidences(reference, drafts_, head_, confidences_);
    reference.expected(faults).assign(faults.rows, {static_cast<int>(DraftFault::None)});
  }

  kernels::Proposal proposal;
  Matrix faults;

 private:
  bool sparse_;
  kernels::ChosenDrafts drafts_;
  kernels::ConfidenceHead head_;
  Matrix anchors_;
  Matrix confidences_;
};

// A chain over `base` with a random Markov head.
inline Case biased_chain(Rig& rig, const kernels::ShardedLogits& base, bool sparse) {
  const Shape& shape = rig.shape;
  rig.watch("biased logits", base.values, Agreement::OneRank);
  const Proposer proposer(rig,
                          {base, rig.random(shape.dtype, shape.vocabulary, shape.markov_rank, 1),
                           rig.weight(base.values.columns, shape.markov_rank)},
                          sparse);
  return {[=, &rig](Recorder& recorder) { proposer.propose(recorder, rig.workspace); },
          [=](reference::Reference& reference) { proposer.expect(reference); }};
}

}  // namespace draftgraph::test
