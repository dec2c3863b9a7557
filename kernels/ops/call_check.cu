#include "device/for_each.cuh"
#include "device/vote.cuh"
#include "ops/call_check.hpp"

namespace draftgraph::kernels {

template GpuCode vote_on_gpu(const Rank&, const Poll<CallBallot>&, const Mailbox&);
template GpuCode for_each_on_gpu(const Rank&, const VoteMerge<CallBallot>&, int);

}  // namespace draftgraph::kernels
