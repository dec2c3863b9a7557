#include "rows/row_admission.hpp"

#include "core/for_each.hpp"
#include "core/phases.hpp"

namespace draftgraph::kernels {

AdmittedRows admit_rows(Recorder& recorder, const SlotContexts& contexts, const TapRows& rows,
                        int tap_rows, int vocabulary) {
  const int requests = rows.slots.rows;
  AdmittedRows admitted{
      {rows.tokens.empty() ? Buffer() : recorder.scratch(sizeof(std::int32_t) * tap_rows),
       {recorder.scratch(sizeof(Row) * tap_rows), tap_rows, requests,
        rows.offsets.empty() ? tap_rows / requests : tap_rows}},
      recorder.scratch(sizeof(Admitted) * requests)};
  const ScratchScope scope(recorder.rank());
  Launch launch{.name = "admit_rows"};
  const RowAdmission admission{Contexts::declare(launch, contexts),
                               Integers::declare(launch, rows.slots),
                               Integers::declare(launch, rows.positions),
                               Integers::declare(launch, rows.counts),
                               Integers::declare(launch, rows.offsets),
                               requests,
                               tap_rows,
                               launch.writes<int>(recorder.scratch(sizeof(int) * requests)),
                               launch.writes<Admitted>(admitted.requests),
                               launch.writes<Row>(admitted.rows.plan.rows),
                               Integers::declare(launch, rows.tokens),
                               rows.tokens.columns,
                               vocabulary,
                               launch.writes<std::int32_t>(admitted.rows.tokens)};
  launch_in_phases(recorder, launch, admission, 1);
  return admitted;
}

void revoke_stalled_rows(Recorder& recorder, const Workspace& workspace,
                         const SlotContexts& contexts, const AdmittedRows& admitted) {
  Launch launch{.name = "revoke_stalled_rows"};
  const RowRevocation revocation{
      Contexts::declare(launch, contexts), launch.reads<Admitted>(admitted.requests),
      launch.declare<std::uint32_t>(workspace.exchange().status().on_device, AccessMode::Exchange)};
  launch_for_each(recorder, launch, revocation, admitted.rows.plan.runs);
}

}  // namespace draftgraph::kernels
