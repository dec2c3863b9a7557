// The kernel of exchange/vote.hpp: a warp for each row, and a lane for each of its votes.
#pragma once

#include "core/for_each.cuh"
#include "exchange/exchange.cuh"
#include "exchange/vote.hpp"

namespace draftgraph::kernels {

inline constexpr int kVoteWarps = 16;

template <typename Ballot>
__global__ void __launch_bounds__(kVoteWarps* kWarpSize)
    vote_kernel(const __grid_constant__ Poll<Ballot> poll,
                const __grid_constant__ Mailbox mailbox) {
  if (!mailbox.has_peers()) let_next_launch_start();
  wait_for_previous_launch();
  for (int row = warp_index(); row < poll.ballot.rows(); row += kVoteWarps) {
    Vote least = kNoVote;
    for (int i = lane_index(); i < poll.ballot.votes(); i += kWarpSize) {
      least = umin(least, poll.ballot.vote(row, i));
    }
    least = across_ranks(mailbox, row, __reduce_min_sync(kAllLanes, least),
                         [](Vote& whole, Vote shard) { whole = umin(whole, shard); });
    if (lane_index() == 0) poll.close(row, least);
  }
}

template <typename Ballot>
GpuCode vote_on_gpu(const Rank& rank, const Poll<Ballot>& poll, const Mailbox& mailbox) {
  return kernel_code(rank, vote_kernel<Ballot>, {dim3(1), kVoteWarps * kWarpSize}, poll, mailbox);
}

}  // namespace draftgraph::kernels
