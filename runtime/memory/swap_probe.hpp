#pragma once

#include "draftgraph/swap_space.hpp"

namespace draftgraph {

// What tests, but no user, may see of a SwapSpace.
struct SwapProbe {
  // Where a buffer's contents were at the last sleep, and will be at the next. Empty if nowhere.
  static Buffer host_copy(const SwapSpace& space, const Buffer& buffer);
};

}  // namespace draftgraph
