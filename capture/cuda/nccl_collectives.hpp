#pragma once

#include "collectives/collectives.hpp"

namespace draftgraph {

// Throws if there is no NCCL to use.
std::shared_ptr<Collectives> make_nccl_collectives(const CollectiveSetup& setup);

// Its version and file, or why there is none.
std::string describe_nccl();

}  // namespace draftgraph
