// What a target's own files say about choosing its tokens.
#pragma once

#include "model/checkpoint/json_file.hpp"
#include "sampling/penalties.hpp"

namespace draftgraph {

inline constexpr const char* kGenerationFile = "generation_config.json";

// That file, or config.json, where older models keep these settings.
JsonFile read_generation_config(const Checkpoint& target);

kernels::Penalties read_penalties(const JsonFile& config);

// Says that the target sets `keys`, which cannot be applied, and how to turn them off.
std::string explain_unsupported(const std::vector<std::string>& keys);

// Those of top_k and top_p that it sets. Only a request's own count.
std::vector<std::string> advised_sampling(const Checkpoint& target);

}  // namespace draftgraph
