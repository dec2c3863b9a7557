#pragma once

#include <cstdint>

#include "core/portable.hpp"

namespace draftgraph::doctor {

// Checks the sum that the last exchange left, and writes this rank's share of the next. Shares
// change every round, so a stale or torn word shows.
struct Churn {
  struct Tally {
    std::uint32_t rounds = 0;
    std::uint32_t wrong = 0;
  };

  float* values = nullptr;
  Tally* tallies = nullptr;
  int rank = 0;
  int world_size = 1;

  // Small enough that any order of adding them is exact.
  DRAFTGRAPH_PORTABLE static float share(std::uint32_t round, int index, int of_rank) {
    return static_cast<float>((round * 31 + index * 7 + of_rank * 1009) % 65521);
  }

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    Tally& tally = tallies[index];
    float expected = 0;
    for (int peer = 0; peer < world_size; ++peer) expected += share(tally.rounds, index, peer);
    if (tally.rounds > 0 && values[index] != expected) ++tally.wrong;
    values[index] = share(++tally.rounds, index, rank);
  }
};

}  // namespace draftgraph::doctor
