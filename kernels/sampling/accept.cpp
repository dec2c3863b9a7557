#include "sampling/accept.hpp"

namespace draftgraph::kernels {
namespace {

Acceptance declare_acceptance(Launch& launch, const TargetDistribution& target,
                              const Proposal& proposal, const Buffer& verdicts,
                              const Buffer& first_rows) {
  const bool is_ragged = !first_rows.empty();
  const int batch = is_ragged ? static_cast<int>(first_rows.size() / sizeof(std::int32_t)) - 1
                              : target.logits.batch();
  const int drafts = is_ragged ? proposal.tokens.columns : target.logits.rows_each - 1;
  const int draft_rows = batch * drafts;
  return {LogitRows::declare(launch, target.logits, AccessMode::Read),
          launch.reads<RowDistribution>(target.rows),
          reads<std::int32_t>(launch, proposal.tokens.slice_rows(0, batch)),
          reads<float>(launch, proposal.probabilities.slice_rows(0, draft_rows)),
          reads<std::int32_t>(launch, proposal.top_ids.slice_rows(0, draft_rows)),
          proposal.top_ids.columns,
          launch.writes<Verdict>(verdicts.slice(0, batch * sizeof(Verdict))),
          batch,
          drafts,
          launch.reads<std::int32_t>(first_rows),
          reads<float>(launch, proposal.normalisers.slice_rows(0, draft_rows))};
}

}  // namespace

void judge_drafts(Recorder& recorder, const Workspace& workspace, const TargetDistribution& target,
                  const Proposal& proposal, const Buffer& verdicts, const Buffer& first_rows) {
  launch_vote(recorder, workspace, "judge_drafts", [&](Launch& launch) {
    return declare_acceptance(launch, target, proposal, verdicts, first_rows);
  });
}

void check_proposal(Recorder& recorder, const Workspace& workspace,
                    const TargetDistribution& target, const Proposal& proposal,
                    const Buffer& verdicts) {
  launch_reduction(recorder, workspace, "check_proposal", [&](Launch& launch) {
    return ProposalMass{declare_acceptance(launch, target, proposal, verdicts, {}),
                        {.columns = proposal.probabilities.columns}};
  });
}

void draw_next_token(Recorder& recorder, const Workspace& workspace,
                     const TargetDistribution& target, const Proposal& proposal,
                     const Buffer& verdicts, const Buffer& first_rows) {
  launch_reduction(recorder, workspace, "draw_next_token", [&](Launch& launch) {
    return declare_acceptance(launch, target, proposal, verdicts, first_rows);
  });
}

}  // namespace draftgraph::kernels
