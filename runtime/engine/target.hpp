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

// Throws if the target has a setting that cannot be applied, and would change such a request's
// text.
void expect_supported(const TargetSpec& spec, bool samples);
Sampling with_default_penalties(Sampling sampling, const TargetSpec& spec);

}  // namespace draftgraph
