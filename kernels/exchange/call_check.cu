#include "core/for_each.cuh"
#include "exchange/call_check.hpp"
#include "exchange/vote.cuh"

namespace draftgraph::kernels {

template GpuCode vote_on_gpu(const Rank&, const Poll<CallBallot>&, const Mailbox&);
template GpuCode for_each_on_gpu(const Rank&, const VoteMerge<CallBallot>&, int);

}  // namespace draftgraph::kernels
