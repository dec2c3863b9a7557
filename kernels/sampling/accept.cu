#include "exchange/vote.cuh"
#include "sampling/accept.hpp"
#include "sampling/row_reduction.cuh"

namespace draftgraph::kernels {

template GpuCode vote_on_gpu(const Rank&, const Poll<Acceptance>&, const Mailbox&);
template GpuCode for_each_on_gpu(const Rank&, const VoteMerge<Acceptance>&, int);
template GpuCode reduce_rows_on_gpu(const Rank&, const Acceptance&, const ReductionPlan&);
template GpuCode for_each_on_gpu(const Rank&, const SummaryMerge<Acceptance>&, int);
template GpuCode reduce_rows_on_gpu(const Rank&, const ProposalMass&, const ReductionPlan&);
template GpuCode for_each_on_gpu(const Rank&, const SummaryMerge<ProposalMass>&, int);

}  // namespace draftgraph::kernels
