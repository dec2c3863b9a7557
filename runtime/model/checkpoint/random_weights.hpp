// What with_random_weights() is made of.
#pragma once

#include "draftgraph/checkpoint.hpp"

namespace draftgraph {

// Long runs of random values repeat after this many. It is a prime above any row count, so no two
// rows of a matrix are alike.
inline constexpr std::size_t kRandomPeriod = 4'194'301;

// Normally distributed values, the same for the same seed.
HostTensor random_tensor(DType dtype, std::size_t count, float mean, float deviation,
                         std::uint64_t seed);

}  // namespace draftgraph
