#include "rows/elementwise.hpp"

#include "core/for_each.hpp"

namespace draftgraph::kernels {

using enum AccessMode;

void copy_values(Recorder& recorder, const Matrix& from, const Matrix& to) {
  Launch launch{.name = "copy_values"};
  const ValueCopy copy{Elements::declare(launch, from, Read), Elements::declare(launch, to, Write)};
  launch_for_cells(recorder, launch, copy, to.rows, to.columns);
}

Activations pick_rows(Pipeline& pipeline, const Activations& rows, int rows_each, int first,
                      int count) {
  const int sequences = rows.values.rows / rows_each;
  if (count == rows_each) return rows;
  if (sequences == 1) return rows.slice_rows(first, count);
  pipeline.flush();
  Activations picked = rows;
  for (Matrix* const matrix : {&picked.values, &picked.squares}) {
    // Each sequence's rows, with the gaps between them, count as one.
    const auto as_runs = [&](const Matrix& part, int each) {
      return Matrix{part.buffer, part.dtype, sequences, (count - 1) * part.stride + part.columns,
                    each * part.stride};
    };
    const Matrix from = matrix->slice_rows(first, matrix->rows - first);
    *matrix = Matrix::scratch(pipeline.recorder(), from.dtype, sequences * count, from.columns);
    copy_values(pipeline.recorder(), as_runs(from, rows_each), as_runs(*matrix, count));
  }
  return picked;
}

void add_positions(Recorder& recorder, const Matrix& table, const RowPlan& plan,
                   const Matrix& sums) {
  Launch launch{.name = "add_positions"};
  const PositionSum sum{Elements::declare(launch, table, Read), table.rows,
                        RowPlaces::declare(launch, plan), writes<float>(launch, sums)};
  launch_for_cells(recorder, launch, sum, sums.rows, sums.columns);
}

void spread_logits(Recorder& recorder, const Matrix& from, const Buffer& columns,
                   const Matrix& to) {
  Launch launch{.name = "spread_logits"};
  const LogitSpread spread{reads<float>(launch, from), launch.reads<std::int32_t>(columns),
                           writes<float>(launch, to), to.columns};
  launch_for_cells(recorder, launch, spread, to.rows, spread.lanes());
}

void add_to_covariance(Recorder& recorder, const Activations& inputs, const RowPlan& plan,
                       const Matrix& covariance) {
  const ScratchScope scope(recorder.rank());
  const int rows = inputs.values.rows;
  const Buffer weights = recorder.scratch(sizeof(float) * rows);
  Launch weigh{.name = "covariance.weigh"};
  const CovarianceWeight weight{inputs.declare_scale(weigh), RowPlaces::declare(weigh, plan),
                                weigh.writes<float>(weights)};
  launch_for_each(recorder, weigh, weight, rows);
  Launch launch{.name = "covariance"};
  const CovarianceSum sum{Elements::declare(launch, inputs.values, Read),
                          launch.reads<float>(weights), rows, writes<float>(launch, covariance)};
  launch_for_cells(recorder, launch, sum, covariance.rows, covariance.columns);
}

}  // namespace draftgraph::kernels
