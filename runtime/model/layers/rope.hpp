// Rotary positions, with the scalings that do not depend on a sequence's length.
#pragma once

#include <vector>

#include "model/checkpoint/json_file.hpp"

namespace draftgraph {

struct Rope {
  std::vector<float> frequencies;  // for half of a head
  float magnitude = 1;
  int stretched_positions = 0;  // the context that YaRN gives, which configs often leave unsaid
  double theta = 0;

  bool operator==(const Rope&) const = default;
};

Rope read_rope(const JsonFile& config, int head_size, int max_positions);

}  // namespace draftgraph
