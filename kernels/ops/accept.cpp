#include "ops/accept.hpp"

#include <algorithm>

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
  Launch launch{.name = "judge_drafts", .variant = "judge drafts"};
  const Acceptance acceptance = declare_acceptance(launch, target, proposal, verdicts);
  [[maybe_unused]] const Mailbox mailbox =
      workspace.exchange().open(launch, acceptance.rows(), sizeof(int) * acceptance.rows());
  if constexpr (kHasCuda) launch.gpu = judge_on_gpu(recorder.rank(), acceptance, mailbox);
  workspace.exchange().all_gather_on_cpu<int>(
      launch, acceptance.rows(),
      [=](std::span<int> first_rejected) {
        for (int index = 0; index < acceptance.rows(); ++index) {
          int offset = 0;
          while (offset < acceptance.drafts() && !acceptance.rejects(index, offset)) ++offset;
          first_rejected[index] = offset;
        }
      },
      [=](const Gathered<int>& ranks) {
        for (int index = 0; index < acceptance.rows(); ++index) {
          int accepted = acceptance.drafts();
          for (const auto& shard : ranks) accepted = std::min(accepted, shard[index]);
          acceptance.verdicts[index] = {.accepted = std::max(0, accepted)};
        }
      });
  recorder.launch(launch);

  const Communicator* nccl = workspace.nccl_for_summaries();
  if (nccl == nullptr) return;
  const ScratchScope scope(recorder.rank());
  const Buffer mine = verdicts.slice(0, acceptance.rows() * sizeof(Verdict));
  Launch merge{.name = "judge_drafts.merge"};
  const VerdictMerge action{merge.writes<Verdict>(mine),
                            gather_shards<Verdict>(recorder, *nccl, mine, merge)};
  launch_for_each(recorder, merge, action, acceptance.rows());
}

void draw_next_token(Recorder& recorder, const Workspace& workspace,
                     const TargetDistribution& target, const Proposal& proposal,
                     const Buffer& verdicts) {
  launch_reduction(recorder, workspace, "draw_next_token", [&](Launch& launch) {
    return declare_acceptance(launch, target, proposal, verdicts);
  });
}

}  // namespace draftgraph::kernels
