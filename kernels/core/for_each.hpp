// Launches a portable action that is called once for each index, on a GPU or in a twin.
#pragma once

#include "core/portable.hpp"
#include "draftgraph/rank.hpp"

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

template <typename Action>
GpuCode for_cells_on_gpu(const Rank& rank, const Action& action, int rows, int columns);

// The same for action(row, column).
template <typename Action>
void set_cell_code([[maybe_unused]] const Rank& rank, Launch& launch, const Action& action,
                   int rows, int columns) {
  if constexpr (kHasCuda) launch.gpu = for_cells_on_gpu(rank, action, rows, columns);
  launch.cpu = {Compute{[=] {
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) action(row, column);
    }
  }}};
}

template <typename Action>
void launch_for_cells(Recorder& recorder, Launch& launch, const Action& action, int rows,
                      int columns) {
  launch.variant = launch.name;
  set_cell_code(recorder.rank(), launch, action, rows, columns);
  recorder.launch(launch);
}

template <typename Action>
GpuCode in_phases_on_gpu(const Rank& rank, const Action& action, int groups);

// Each group goes through Action::kPhases phases, and sees in one what it wrote in those before. In
// each, action(group, phase, item) is called for every item below action.items(group, phase).
template <typename Action>
void launch_in_phases(Recorder& recorder, Launch& launch, const Action& action, int groups) {
  launch.variant = launch.name;
  if constexpr (kHasCuda) launch.gpu = in_phases_on_gpu(recorder.rank(), action, groups);
  launch.cpu = {Compute{[=] {
    for (int group = 0; group < groups; ++group) {
      for (int phase = 0; phase < Action::kPhases; ++phase) {
        const int items = action.items(group, phase);
        for (int item = 0; item < items; ++item) action(group, phase, item);
      }
    }
  }}};
  recorder.launch(launch);
}

}  // namespace draftgraph::kernels
