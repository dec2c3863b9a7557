#pragma once

#include "draftgraph/checkpoint.hpp"

namespace draftgraph::bench {

// Normally distributed values, the same for the same seed.
HostTensor random_tensor(DType dtype, std::size_t count, float mean, float deviation,
                         std::uint64_t seed);

// Makes up any tensor that it is asked for, in bf16, at a scale that keeps activations near 1.
std::shared_ptr<Checkpoint> make_random_checkpoint(std::string config_json);

}  // namespace draftgraph::bench
