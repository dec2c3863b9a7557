// Copies between the host and the device, on the host's clock.
#pragma once

#include <filesystem>

#include "bench/shapes.hpp"
#include "bench/timing.hpp"

namespace draftgraph::bench {

// One copy of pinned memory in one piece, which shows what the link gives.
Times time_plain_copy(Rank& rank, std::size_t bytes, bool to_device, int repeats);

// BlockManager::copy of blocks in a random order, from one half of a pool and to another's.
Times time_scattered_copy(Rank& rank, int blocks, int block_bytes, bool to_device, int repeats);

// What a pass streams with layerwise offload: all of a target's layers, in bf16, but their norms.
std::size_t streamed_bytes(const ModelShape& shape);

// Saves the shape's drafter, with random weights, as a checkpoint in `folder`.
void save_random_drafter(const ModelShape& shape, const std::filesystem::path& folder);

}  // namespace draftgraph::bench
