#pragma once

#include <cstdint>

#include "draftgraph/driver.hpp"

namespace draftgraph::test {

// In pinned memory.
struct Hold {
  std::uint32_t has_started = 0;
  std::uint32_t is_released = 0;
};

// Like a collective that waits for its peer, a kernel that keeps `count` SMs to itself until it is
// released, or for 20 s.
void hold_sms(StreamView stream, int count, int shared_bytes, Hold* hold);

}  // namespace draftgraph::test
