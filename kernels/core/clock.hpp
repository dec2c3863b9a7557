// Times the parts of a graph from within, since its events cannot.
#pragma once

#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

// Writes the device's clock, a uint64 in nanoseconds, once the launches before it have ended.
void mark_time(Recorder& recorder, const Buffer& to);

// ---- Between clock.cpp and clock.cu.

GpuCode mark_time_on_gpu(const Rank& rank, std::uint64_t* to);

}  // namespace draftgraph::kernels
