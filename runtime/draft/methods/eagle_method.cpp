#include "draft/methods/eagle_method.hpp"

#include "rows/norm.hpp"

namespace draftgraph {

EagleMethod::EagleMethod(const MethodSetup& setup)
    : ChainMethod(setup),
      norms_before_residual_(setup.config.norms_before_residual),
      taps_(setup, setup.config.decoder.layer_prefix(0) + "hidden_norm.weight"),
      context_kv_(decoder_.load_stacked_kv(setup.loader)) {}

kernels::Activations EagleMethod::pair_up(kernels::Pipeline& pipeline,
                                          const kernels::TokenRows& rows, const Matrix& states) {
  Recorder& recorder = pipeline.recorder();
  const DType dtype = kv().dtype();
  const int hidden = states.columns;
  const Matrix pairs = Matrix::scratch(recorder, dtype, states.rows, 2 * hidden);
  const ScratchScope scope(recorder.rank());
  auto embedded = kernels::ResidualStream::scratch(recorder, dtype, states.rows, hidden);
  decoder_.embed(pipeline, {rows}, embedded);
  kernels::normalise(recorder, embedded.sums, decoder_.norm_after(-1),
                     pairs.slice_columns(0, hidden));
  kernels::normalise(recorder, states, taps_.norm(), pairs.slice_columns(hidden, hidden));
  return {pairs};
}

// With one layer, K and V depend on the pairs alone, so nothing else of it runs.
void EagleMethod::insert(Recorder& recorder, const InsertedRows& inserted) {
  const kernels::RowPlan& plan = inserted.rows.plan;
  kernels::run_pipeline(recorder, workspace(), [&](kernels::Pipeline& pipeline) {
    const Matrix states = taps_.project(pipeline, inserted.taps).sums;
    pipeline.flush();
    kernels::store_states(recorder, state_pages(), plan, states);
    kernels::recall_previous_states(recorder, state_pages(), plan, states);
    decoder_.write_stacked_kv(pipeline, context_kv_, pair_up(pipeline, inserted.rows, states),
                              plan);
  });
}

// Each pass leaves the next one's state in the stream.
Drafted EagleMethod::draft(Recorder& recorder, const kernels::OpenBlock& opened,
                           const Chooser& chooser) {
  auto stream = kernels::ResidualStream::scratch(recorder, kv().dtype(), opened.batch(),
                                                 decoder_.config().hidden_size);
  return run_chain(
      opened, chooser, [&](kernels::Pipeline& pipeline, const DecoderPass& pass, int position) {
        if (position == 0)
          kernels::recall_previous_states(recorder, state_pages(), pass.rows.plan, stream.sums);
        const kernels::Activations pairs = pair_up(pipeline, pass.rows, stream.sums);
        if (norms_before_residual_)
          kernels::normalise(recorder, stream.sums, taps_.norm(), stream.sums);
        return decoder_.run_layers(pipeline, pass, pairs, stream);
      });
}

}  // namespace draftgraph
