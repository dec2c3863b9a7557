#include "sampling/markov_cell.hpp"

#include "core/for_each.hpp"
#include "pipeline/pipeline.hpp"

namespace draftgraph::kernels {
namespace {

CellArguments declare_cell(Launch& launch, const MarkovCell& cell, const CellStep& step) {
  const Matrix& hidden = step.hidden.values;
  return {cell.is_recurrent,
          Elements::declare(launch, step.markov_w1, AccessMode::Read),
          step.markov_w1.rows,
          step.markov_w1.columns,
          reads<std::int32_t>(launch, step.previous),
          Elements::declare(launch, hidden, AccessMode::Read),
          step.hidden.declare_scale(launch),
          hidden.columns,
          hidden.rows / step.previous.rows,
          step.position,
          writes<float>(launch, step.state)};
}

}  // namespace

Matrix step_markov_cell(Recorder& recorder, const Workspace& workspace, const MarkovCell& cell,
                        const CellStep& step) {
  const int batch = step.previous.rows;
  Matrix latents = Matrix::scratch(recorder, cell.weight.dtype, batch, step.markov_w1.columns);
  const ScratchScope scope(recorder.rank());
  const Matrix inputs = Matrix::scratch(recorder, cell.weight.dtype, batch, cell.weight.columns);
  const Matrix sums = Matrix::scratch(recorder, DType::F32, batch, cell.weight.rows);

  Launch gather{.name = "markov_cell.input"};
  const CellInput input{declare_cell(gather, cell, step),
                        Elements::declare(gather, inputs, AccessMode::Write)};
  launch_for_cells(recorder, gather, input, batch, inputs.columns);
  run_pipeline(recorder, workspace, [&](Pipeline& pipeline) {
    project_logits(pipeline, {"markov_cell", {inputs}, cell.weight, cell.bias}, sums);
  });
  Launch finish{.name = "markov_cell.output"};
  const CellOutput output{declare_cell(finish, cell, step), reads<float>(finish, sums),
                          Elements::declare(finish, latents, AccessMode::Write)};
  launch_for_cells(recorder, finish, output, batch, latents.columns);
  return latents;
}

}  // namespace draftgraph::kernels
