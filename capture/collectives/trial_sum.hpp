#pragma once

#include "collectives/collectives.hpp"

namespace draftgraph {

// Collective. NCCL trusts the peer access that a machine advertises, and where that does not work
// its sums hang or come out wrong. So one is tried, with the device's deadline. If it fails on any
// rank, all get the reason, `end` is aborted, and the ranks are left as they were.
std::optional<Error> try_a_sum(Rank& rank, const std::shared_ptr<Collectives>& end);

}  // namespace draftgraph
