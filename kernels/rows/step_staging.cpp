#include "rows/step_staging.hpp"

#include "core/for_each.hpp"

namespace draftgraph::kernels {

void stage_step(Recorder& recorder, const TargetStep& step, int last_anchor,
                const StagedStep& staged) {
  Launch launch{.name = "stage_step"};
  const StepStaging staging{
      Integers::declare(launch, step.slots),
      Integers::declare(launch, step.offsets),
      Integers::declare(launch, step.rejected),
      Integers::declare(launch, step.sampled),
      Integers::declare(launch, step.positions),
      Integers::declare(launch, step.tokens),
      BatchColumns::declare(
          launch,
          {.anchors = step.anchors, .temperatures = step.temperatures, .seeds = step.seeds}),
      step.anchors.rows,
      step.positions.rows,
      last_anchor,
      staged.rows_each,
      staged.taps.empty() ? TapJoin{} : TapJoin::declare(launch, step.taps, staged.taps),
      launch.writes<Span>(staged.spans),
      launch.writes<Sequence>(staged.sequences),
      launch.writes<std::int32_t>(staged.tokens)};
  launch_for_cells(recorder, launch, staging, staged.requests * std::max(staged.rows_each, 1),
                   staging.taps.lanes() + 1);
}

}  // namespace draftgraph::kernels
