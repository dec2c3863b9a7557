// Checkpoints whose config.json comes from the caller.
#pragma once

#include "draftgraph/checkpoint.hpp"

namespace draftgraph {

// It has no other file, and no tensors.
std::shared_ptr<Checkpoint> config_only(std::string name, std::string config_json);

}  // namespace draftgraph
