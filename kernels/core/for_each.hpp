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

}  // namespace draftgraph::kernels
