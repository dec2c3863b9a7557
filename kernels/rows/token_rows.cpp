#include "rows/token_rows.hpp"

#include "core/for_each.hpp"

namespace draftgraph::kernels {

RowPlan scratch_plan(Recorder& recorder, int runs, int rows_each) {
  return {recorder.scratch(sizeof(Row) * runs * rows_each), runs * rows_each, runs, rows_each};
}

TokenRows lay_out_block(Recorder& recorder, const Buffer& sequences, int batch,
                        const Matrix& drafts) {
  const int rows_each = drafts.columns + 1;
  TokenRows rows{recorder.scratch(sizeof(std::int32_t) * batch * rows_each),
                 scratch_plan(recorder, batch, rows_each)};
  Launch launch{.name = "lay_out_block"};
  const BlockLayout layout{launch.reads<Sequence>(first_of<Sequence>(sequences, batch)),
                           rows_each,
                           reads<std::int32_t>(launch, drafts.slice_rows(0, batch)),
                           0,
                           launch.writes<std::int32_t>(rows.tokens),
                           launch.writes<Row>(rows.plan.rows)};
  launch_for_each(recorder, launch, layout, rows.plan.count);
  return rows;
}

RowPlan plan_chain(Recorder& recorder, const Buffer& sequences, int batch, int passes) {
  RowPlan plan = scratch_plan(recorder, passes * batch, 1);
  Launch launch{.name = "plan_chain"};
  const ChainLayout layout{launch.reads<Sequence>(first_of<Sequence>(sequences, batch)), batch,
                           launch.writes<Row>(plan.rows)};
  launch_for_each(recorder, launch, layout, plan.count);
  return plan;
}

Buffer gather_sequences(Recorder& recorder, const Buffer& states, const Buffer& slots, int batch,
                        const Buffer& ends) {
  Buffer sequences = recorder.scratch(sizeof(Sequence) * batch);
  Launch launch{.name = "gather_sequences"};
  const SequenceGather gather{launch.reads<Sequence>(states),
                              launch.reads<std::int32_t>(first_of<std::int32_t>(slots, batch)),
                              launch.reads<std::int32_t>(ends), launch.writes<Sequence>(sequences)};
  launch_for_each(recorder, launch, gather, batch);
  return sequences;
}

}  // namespace draftgraph::kernels
