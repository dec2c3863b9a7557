#pragma once

#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

// Whether the rank's card is a Hopper, and the build has code for sm_90a.
bool has_wgmma(const Rank& rank);

}  // namespace draftgraph::kernels
