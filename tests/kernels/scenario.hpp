#pragma once

#include <functional>

#include "draftgraph/rank_group.hpp"
#include "kernels/comparison.hpp"
#include "kernels/reference/reference.hpp"
#include "kernels/rig.hpp"
#include "pipeline/pipeline.hpp"

namespace draftgraph::test {

// One rank's step, and what it should leave in the rig's outputs.
struct Case {
  Step step;
  std::function<void(reference::Reference&)> expect;
  // For a step that overwrites what its stages pass on: the same, with a buffer for each of them.
  Step traced;
};
using Scenario = std::function<Case(Rig&)>;

// `ops` is a generic lambda that takes a Pipeline or a Reference.
template <typename Ops>
Case in_pipeline(Rig& rig, const Ops& ops) {
  return {[&rig, ops](Recorder& recorder) { kernels::run_pipeline(recorder, rig.workspace, ops); },
          ops};
}

// Replays a graph of the step, and runs it eagerly from the same state. The two must give the same
// bits, as must the ranks, and every element must lie within the reference's bound for it.
Report run_scenario(RankGroup& group, const Shape& shape, const Scenario& scenario);

}  // namespace draftgraph::test
