// Reading a target's checkpoint, and checking what is paired with it.
#pragma once

#include "draftgraph/engine.hpp"
#include "model/config.hpp"

namespace draftgraph {

// A target's logits must be exact, so it leaves out the factors of a compressed model's head.
DecoderConfig read_target_config(const Checkpoint& target);

// All zero with no drafter. Throws if it was made for another target.
DrafterSpec describe_pair(const Checkpoint& target, const Checkpoint* drafter,
                          const EngineOptions& options);

// What a pair runs with, but not as its user may expect. `drafter` may be null.
std::vector<std::string> find_caveats(const Checkpoint& target, const Checkpoint* drafter,
                                      const DrafterSpec& drafted, int max_context);

}  // namespace draftgraph
