#include "ops/accept.hpp"

namespace draftgraph::kernels {
namespace {

Acceptance declare_acceptance(Launch& launch, const TargetDistribution& target,
                              const Proposal& proposal, const Buffer& verdicts) {
  const int batch = target.logits.batch();
  const int draft_rows = batch * (target.logits.rows_each - 1);
  return {LogitRows::declare(launch, target.logits, AccessMode::Read),
          launch.reads<RowDistribution>(target.rows),
          reads<std::int32_t>(launch, proposal.tokens.slice_rows(0, batch)),
          reads<float>(launch, proposal.probabilities.slice_rows(0, draft_rows)),
          reads<std::int32_t>(launch, proposal.top_ids.slice_rows(0, draft_rows)),
          proposal.top_ids.columns,
          launch.writes<Verdict>(verdicts.slice(0, batch * sizeof(Verdict)))};
}

}  // namespace

void judge_drafts(Recorder& recorder, const Workspace& workspace, const TargetDistribution& target,
                  const Proposal& proposal, const Buffer& verdicts) {
  launch_vote(recorder, workspace, "judge_drafts", [&](Launch& launch) {
    return declare_acceptance(launch, target, proposal, verdicts);
  });
}

void draw_next_token(Recorder& recorder, const Workspace& workspace,
                     const TargetDistribution& target, const Proposal& proposal,
                     const Buffer& verdicts) {
  launch_reduction(recorder, workspace, "draw_next_token", [&](Launch& launch) {
    return declare_acceptance(launch, target, proposal, verdicts);
  });
}

}  // namespace draftgraph::kernels
