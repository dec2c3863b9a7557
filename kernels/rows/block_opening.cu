#include "core/phases.cuh"
#include "exchange/vote.cuh"
#include "rows/block_opening.hpp"

namespace draftgraph::kernels {

template GpuCode in_phases_on_gpu(const Rank&, const BlockOpening&, int);
template GpuCode vote_on_gpu(const Rank&, const Poll<RefusalBallot>&, const Mailbox&);
template GpuCode for_each_on_gpu(const Rank&, const VoteMerge<RefusalBallot>&, int);

}  // namespace draftgraph::kernels
