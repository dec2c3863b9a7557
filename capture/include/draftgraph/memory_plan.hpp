// What loading something would take, found without a device and without allocating it.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "draftgraph/export.hpp"
#include "draftgraph/rank_group.hpp"

namespace draftgraph {

// Of one rank. It leaves out CUDA's own context and code, and NCCL's buffers.
struct MemoryPlan {
  MemoryUse device;  // `current` is what stays once it is loaded
  std::size_t pinned_host_bytes = 0;
};

// Runs `load` on a group of make-believe H100s, one for each rank, whose memory holds nothing and
// whose launches do nothing. `load` returns what it has made.
DRAFTGRAPH_API std::vector<MemoryPlan> plan_memory(
    int world_size,
    const std::function<std::shared_ptr<void>(const std::shared_ptr<RankGroup>&)>& load);

}  // namespace draftgraph
