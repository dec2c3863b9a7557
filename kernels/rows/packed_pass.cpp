#include "rows/packed_pass.hpp"

#include "core/for_each.hpp"
#include "core/phases.hpp"

namespace draftgraph::kernels {

PackedPass pack_pass(Recorder& recorder, const StagedPass& staged, const DraftedRound& round,
                     const Buffer& states, int rows, const ScoredRuns& scored) {
  const int runs = scored.count();
  PackedPass pass{{recorder.scratch(sizeof(std::int32_t) * rows),
                   {.rows = recorder.scratch(sizeof(Row) * rows),
                    .count = rows,
                    .runs = std::min(runs, rows),
                    .longest_run = rows,
                    .has_prompts = true}},
                  recorder.scratch(sizeof(Span) * runs),
                  recorder.scratch(sizeof(std::int32_t) * (runs + 1)),
                  recorder.scratch(sizeof(std::int32_t) * rows)};
  Launch launch{.name = "pack_pass"};
  const PassPacking packing{launch.reads<PassCounts>(staged.counts),
                            launch.reads<Span>(staged.chunks),
                            launch.reads<std::int32_t>(staged.tokens),
                            launch.reads<Sequence>(round.sequences),
                            reads<std::int32_t>(launch, round.drafts),
                            RowShares::declare(launch, round.ranked, round.drafts.columns + 1),
                            launch.reads<Sequence>(states),
                            runs,
                            rows,
                            launch.writes<Span>(pass.spans),
                            launch.writes<std::int32_t>(pass.offsets),
                            launch.writes<std::int32_t>(pass.rows.tokens),
                            launch.writes<Row>(pass.rows.plan.rows),
                            launch.writes<std::int32_t>(pass.scored_rows),
                            launch.writes<Sequence>(scored.sequences),
                            launch.writes<std::int32_t>(scored.first_rows)};
  launch_in_phases(recorder, launch, packing, 1);
  return pass;
}

void gather_scored_rows(Recorder& recorder, const PackedPass& pass, const Activations& from,
                        const Activations& to) {
  Launch launch{.name = "gather_scored_rows"};
  const ScoredRowGather gather{
      launch.reads<std::int32_t>(pass.scored_rows),
      Elements::declare(launch, from.values, AccessMode::Read), from.declare_scale(launch),
      Elements::declare(launch, to.values, AccessMode::Write), writes<float>(launch, to.squares)};
  launch_for_cells(recorder, launch, gather, std::min(from.values.rows, to.values.rows),
                   to.values.columns);
}

}  // namespace draftgraph::kernels
