#pragma once

#include "draftgraph/rank.hpp"

namespace draftgraph::bench {

// Keeps the rank's stream waiting on an idle GPU, which cools meanwhile. The CPU model skips it.
void enqueue_pause(Rank& rank, double ms);

// ---- Between pause.cpp and pause.cu.
GpuCode pause_on_gpu(const Rank& rank, std::uint64_t nanoseconds);

}  // namespace draftgraph::bench
