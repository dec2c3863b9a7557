// The exchange at start-up which shows that every rank's pushes arrive.
#pragma once

#include "exchange/vote.hpp"

namespace draftgraph::kernels {

// A ballot with a row for each rank, in which only that rank votes.
struct TrialBallot {
  int rank = 0;
  int world_size = 0;
  Vote* received = nullptr;

  DRAFTGRAPH_PORTABLE static Vote pattern(int row) { return 0x5A3C9600U + row; }

  DRAFTGRAPH_PORTABLE int rows() const { return world_size; }
  DRAFTGRAPH_PORTABLE static int votes() { return 1; }
  DRAFTGRAPH_PORTABLE Vote vote(int row, int /*which*/) const {
    return row == rank ? pattern(row) : kNoVote;
  }
  DRAFTGRAPH_PORTABLE void settle(int row, Vote least) const { received[row] = least; }
};

}  // namespace draftgraph::kernels
