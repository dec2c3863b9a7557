#pragma once

#include "draftgraph/rank.hpp"
#include "model/checkpoint/random_weights.hpp"

namespace draftgraph::bench {

// Normal values on the device. Zeros would draw less power, and so run faster than real data.
void fill_random(Rank& rank, const Buffer& buffer, DType dtype, float deviation = 1);
Matrix random_matrix(Rank& rank, DType dtype, int rows, int columns, float deviation = 1);

std::shared_ptr<Checkpoint> make_random_checkpoint(std::string config_json);

}  // namespace draftgraph::bench
