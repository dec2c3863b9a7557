#pragma once

#include <functional>

#include "draftgraph/export.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph {

// Collective. Finds host values that a capture would freeze. It captures a primed step, calls
// `change_inputs`, and then compares replay with eager execution, launch by launch and bit for bit.
// The error names the first op that differs. The step must be deterministic. Whatever it writes is
// put back afterwards, through host memory, so audit at small sizes.
DRAFTGRAPH_API void audit_replay(Rank& rank, const Step& step,
                                 const std::function<void()>& change_inputs);

}  // namespace draftgraph
