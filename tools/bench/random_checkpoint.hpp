#pragma once

#include "draftgraph/checkpoint.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::bench {

// Normally distributed values, the same for the same seed.
HostTensor random_tensor(DType dtype, std::size_t count, float mean, float deviation,
                         std::uint64_t seed);

// Normal values on the device. Zeros would draw less power, and so run faster than real data.
void fill_random(Rank& rank, const Buffer& buffer, DType dtype, float deviation = 1);
Matrix random_matrix(Rank& rank, DType dtype, int rows, int columns, float deviation = 1);

// Makes up any tensor that it is asked for, in bf16, at a scale that keeps activations near 1.
std::shared_ptr<Checkpoint> make_random_checkpoint(std::string config_json);

}  // namespace draftgraph::bench
