#include "exchange/trial.hpp"
#include "exchange/vote.cuh"

namespace draftgraph::kernels {

template GpuCode vote_on_gpu(const Rank&, const Poll<TrialBallot>&, const Mailbox&);
template GpuCode for_each_on_gpu(const Rank&, const VoteMerge<TrialBallot>&, int);

}  // namespace draftgraph::kernels
