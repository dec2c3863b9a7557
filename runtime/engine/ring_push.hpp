// Between job_queue.cpp and ring_push.cu.
#pragma once

#include <cstdint>

#include "draftgraph/launch.hpp"

namespace draftgraph {

// Copies `words` words to place `*next` of a ring of `places`, and moves `*next` on.
struct RingPush {
  const std::uint32_t* from = nullptr;
  std::uint32_t* ring = nullptr;
  std::uint32_t* next = nullptr;
  std::size_t words = 0;
  std::uint32_t places = 0;
};

GpuCode ring_push_on_gpu(const RingPush& push);

}  // namespace draftgraph
