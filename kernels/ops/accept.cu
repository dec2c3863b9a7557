// A warp judges one sequence, a lane for each draft, and the ranks take the earliest rejection.
#include "device/row_reduction.cuh"
#include "ops/accept.hpp"

namespace draftgraph::kernels {
namespace {

constexpr int kWarps = 16;

__global__ void __launch_bounds__(kWarps* kWarpSize)
    judge_kernel(const __grid_constant__ Acceptance acceptance,
                 const __grid_constant__ Mailbox mailbox) {
  if (!mailbox.has_peers()) let_next_launch_start();
  wait_for_previous_launch();
  for (int index = warp_index(); index < acceptance.rows(); index += kWarps) {
    unsigned accepted = acceptance.drafts();
    for (int offset = lane_index(); offset < acceptance.drafts(); offset += kWarpSize) {
      if (acceptance.rejects(index, offset)) accepted = umin(accepted, offset);
    }
    accepted = across_ranks(mailbox, index, __reduce_min_sync(kAllLanes, accepted),
                            [](unsigned& least, unsigned shard) { least = umin(least, shard); });
    if (lane_index() == 0) acceptance.verdicts[index] = {static_cast<std::int32_t>(accepted)};
  }
}

}  // namespace

GpuCode judge_on_gpu(const Rank& rank, const Acceptance& acceptance, const Mailbox& mailbox) {
  return kernel_code(rank, judge_kernel, {dim3(1), kWarps * kWarpSize}, acceptance, mailbox);
}

template GpuCode reduce_rows_on_gpu(const Rank&, const Acceptance&, const ReductionPlan&);
template GpuCode for_each_on_gpu(const Rank&, const SummaryMerge<Acceptance>&, int);
template GpuCode for_each_on_gpu(const Rank&, const VerdictMerge&, int);

}  // namespace draftgraph::kernels
