// Choices of a trainer that change no tensor's name or shape, so that only the config can tell
// them.
#pragma once

#include <map>

#include "model/checkpoint/settings.hpp"

namespace draftgraph {

inline constexpr Settings::Names kCausalKeys{"is_causal", "causal", "dflash_query_causal"};
inline constexpr Settings::Names kNeoxKeys{"is_neox_style", "rope_is_neox_style"};

// The values that turn one convention round, by the path of each key that they replace or add.
using Flip = std::map<std::string, bool>;

struct DrafterConfig;

std::vector<Flip> list_flips(const Settings& settings, const DrafterConfig& config);

}  // namespace draftgraph
