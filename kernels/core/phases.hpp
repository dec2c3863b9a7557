// Launches a portable action whose steps depend on each other, as a block with barriers on a GPU.
//
// Each group goes through Action::kPhases phases, and sees in one what it wrote in those before. In
// each, action(group, phase, item) is called for every item below action.items(group, phase).
#pragma once

#include <numeric>
#include <span>

#include "core/portable.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

// After each phase, the values that scanned(group, phase) returns are replaced by their inclusive
// scan. A value made with {} must be the identity of combine().
template <typename Action>
concept Scanning = requires(const Action action) {
  Action::combine(action.scanned(0, 0)[0], action.scanned(0, 0)[0]);
};

template <typename Action>
GpuCode in_phases_on_gpu(const Rank& rank, const Action& action, int groups);

template <typename Action>
void in_phases_on_cpu(const Action& action, int group) {
  for (int phase = 0; phase < Action::kPhases; ++phase) {
    const int items = action.items(group, phase);
    for (int item = 0; item < items; ++item) action(group, phase, item);
    if constexpr (Scanning<Action>) {
      const std::span values = action.scanned(group, phase);
      std::partial_sum(values.begin(), values.end(), values.begin(), Action::combine);
    }
  }
}

// `launch` has the name, and has declared what the action touches.
template <typename Action>
void launch_in_phases(Recorder& recorder, Launch& launch, const Action& action, int groups) {
  launch.variant = launch.name;
  launch.cpu = {Compute{[=] {
    for (int group = 0; group < groups; ++group) in_phases_on_cpu(action, group);
  }}};
  if constexpr (kHasCuda) launch.gpu = in_phases_on_gpu(recorder.rank(), action, groups);
  recorder.launch(launch);
}

}  // namespace draftgraph::kernels
