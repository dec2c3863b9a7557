// Scores as integers, so that a maximum or a sort needs no floating-point comparison.
#pragma once

#include <cfloat>
#include <cstring>

#include "core/portable.hpp"

namespace draftgraph::kernels {

// NaN becomes +infinity, so that it wins every comparison and shows in the row's maximum.
DRAFTGRAPH_PORTABLE inline float comparable(float logit) {
  return logit <= FLT_MAX ? logit + 0.0F : INFINITY;  // the sum turns -0 into +0
}

// An integer with the same order as the float.
DRAFTGRAPH_PORTABLE inline std::uint32_t ordered_bits(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
}

DRAFTGRAPH_PORTABLE inline float from_ordered_bits(std::uint32_t ordered) {
  const std::uint32_t bits = ordered >> 31 != 0 ? ordered & 0x7fffffffU : ~ordered;
  float value = 0;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

// A scored token. Greater is better, ties go to the lower id, and zero is no token at all.
using Candidate = std::uint64_t;

DRAFTGRAPH_PORTABLE inline Candidate candidate(float score, int token) {
  return Candidate{ordered_bits(comparable(score))} << 32 | ~static_cast<std::uint32_t>(token);
}
DRAFTGRAPH_PORTABLE inline int token_of(Candidate entry) {
  return static_cast<int>(~static_cast<std::uint32_t>(entry));
}
DRAFTGRAPH_PORTABLE inline float score_of(Candidate entry) {
  return entry == 0 ? -INFINITY : from_ordered_bits(static_cast<std::uint32_t>(entry >> 32));
}
DRAFTGRAPH_PORTABLE inline Candidate better(Candidate a, Candidate b) { return a > b ? a : b; }

}  // namespace draftgraph::kernels
