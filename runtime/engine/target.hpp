// Reading a target's checkpoint, and checking what is paired with it.
#pragma once

#include "draftgraph/engine.hpp"
#include "model/config.hpp"

namespace draftgraph {

inline constexpr const char* kTargetArchitecture = "Qwen3ForCausalLM";

DecoderConfig read_target_config(const Checkpoint& target);

// Throws, with the numbers that differ, if the drafter was made for another target.
void expect_drafter_fits(const Checkpoint& drafter, const Checkpoint& target);

}  // namespace draftgraph
