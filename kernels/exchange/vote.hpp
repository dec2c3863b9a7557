// The ranks settle each of a few rows on the least vote that any of them casts. A Ballot has
// rows(), votes() for each row, vote(row, i), and settle(row, least). After a missed deadline,
// `least` may be anything.
#pragma once

#include <algorithm>
#include <string>

#include "core/for_each.hpp"
#include "exchange/gathered.hpp"
#include "exchange/workspace.hpp"

namespace draftgraph::kernels {

using Vote = std::uint32_t;
inline constexpr Vote kNoVote = ~Vote{0};

template <typename Ballot>
struct Poll {
  Ballot ballot;
  Vote* shard = nullptr;  // over NCCL, where this rank's votes wait for the others'

  DRAFTGRAPH_PORTABLE void close(int row, Vote least) const {
    if (shard != nullptr) {
      shard[row] = least;
    } else {
      ballot.settle(row, least);
    }
  }
};

template <typename Ballot>
struct VoteMerge {
  Ballot ballot;
  Shards<Vote> shards;

  DRAFTGRAPH_PORTABLE void operator()(int row) const {
    Vote least = kNoVote;
    for (int rank = 0; rank < shards.ranks; ++rank) least = std::min(least, shards.at(rank, row));
    ballot.settle(row, least);
  }
};

template <typename Ballot>
GpuCode vote_on_gpu(const Rank& rank, const Poll<Ballot>& poll, const Mailbox& mailbox);

template <typename Ballot>
void vote_on_cpu(Launch& launch, const Workspace& workspace, const Poll<Ballot>& poll) {
  const int rows = poll.ballot.rows();
  workspace.exchange().all_gather_on_cpu<Vote>(
      launch, rows,
      [=](std::span<Vote> mine) {
        std::ranges::fill(mine, kNoVote);
        for (int row = 0; row < rows; ++row) {
          for (int i = 0; i < poll.ballot.votes(); ++i) {
            mine[row] = std::min(mine[row], poll.ballot.vote(row, i));
          }
        }
      },
      [=](const Gathered<Vote>& ranks) {
        for (int row = 0; row < rows; ++row) {
          Vote least = kNoVote;
          for (const auto& shard : ranks) least = std::min(least, shard[row]);
          poll.close(row, least);
        }
      });
}

// declare(launch) gives the ballot.
template <typename Declare>
void launch_vote(Recorder& recorder, const Workspace& workspace, const std::string& name,
                 const Declare& declare) {
  const ScratchScope scope(recorder.rank());
  Launch launch{.name = name, .variant = name};
  using Ballot = decltype(declare(launch));
  Poll<Ballot> poll{declare(launch)};
  const int rows = poll.ballot.rows();
  const Communicator* nccl = workspace.nccl_for_summaries();
  const Buffer mine = nccl != nullptr ? recorder.scratch(sizeof(Vote) * rows) : Buffer();
  poll.shard = launch.writes<Vote>(mine);
  [[maybe_unused]] const Mailbox mailbox =
      workspace.exchange().open(launch, rows, sizeof(Vote) * rows);
  if constexpr (kHasCuda) launch.gpu = vote_on_gpu(recorder.rank(), poll, mailbox);
  vote_on_cpu(launch, workspace, poll);
  recorder.launch(launch);
  if (nccl == nullptr) return;
  Launch merge{.name = name + ".merge"};
  const VoteMerge<Ballot> action{declare(merge), gather_shards<Vote>(recorder, *nccl, mine, merge)};
  launch_for_each(recorder, merge, action, rows);
}

}  // namespace draftgraph::kernels
