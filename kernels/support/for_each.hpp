// Launches a portable action that is called once for each index, on a GPU or in a twin.
#pragma once

#include "draftgraph/rank.hpp"
#include "support/portable.hpp"

namespace draftgraph::kernels {

template <typename Action>
GpuCode for_each_on_gpu(const Rank& rank, const Action& action, int count);

// `launch` has the name, and has declared what the action touches.
template <typename Action>
void launch_for_each(Recorder& recorder, Launch& launch, const Action& action, int count) {
  launch.variant = launch.name;
  if constexpr (kHasCuda) launch.gpu = for_each_on_gpu(recorder.rank(), action, count);
  launch.cpu = {Compute{[=] {
    for (int index = 0; index < count; ++index) action(index);
  }}};
  recorder.launch(launch);
}

}  // namespace draftgraph::kernels
