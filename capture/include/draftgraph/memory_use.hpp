// What the library holds on a device, and what for.
#pragma once

#include <cstddef>
#include <cstdint>

namespace draftgraph {

enum class Purpose : std::uint8_t {
  Weights,
  Kv,
  Graphs,   // as costed from their launches; CUDA does not tell
  Scratch,  // all the rest: the scratch pool, outputs and exchanges
};

struct MemoryBytes {
  std::size_t weights = 0;
  std::size_t kv = 0;
  std::size_t graphs = 0;
  std::size_t scratch = 0;
  std::size_t total = 0;

  bool operator==(const MemoryBytes&) const = default;
};

struct MemoryUse {
  MemoryBytes current;
  MemoryBytes peak;  // each at its own highest, so `total` may be less than the sum

  bool operator==(const MemoryUse&) const = default;
};

}  // namespace draftgraph
