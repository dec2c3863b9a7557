// What torchrun, mpirun or srun has put in the environment, read with no library of theirs.
#pragma once

#include "ranks/socket.hpp"

namespace draftgraph {

struct LaunchedJob {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  Endpoint meeting_point;
  std::string token;  // the same for all of its ranks, and as secret as the launcher makes it
};

std::optional<LaunchedJob> find_launched_job();

}  // namespace draftgraph
