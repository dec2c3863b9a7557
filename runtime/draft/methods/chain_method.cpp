#include "draft/methods/chain_method.hpp"

namespace draftgraph {

Drafted ChainMethod::run_chain(const kernels::OpenBlock& opened, const Chooser& chooser,
                               const Pass& pass) const {
  Recorder& recorder = chooser.recorder;
  const int batch = opened.batch();
  const kernels::DraftLogits logits{
      decoder_.scratch_logits(recorder, opened.sequences, batch, drafts_)};
  for (int position = 0; position < drafts_; ++position) {
    const ScratchScope scope(recorder.rank());
    const kernels::TokenRows rows =
        kernels::lay_out_step(recorder, opened.sequences, chooser.previous(position), position);
    Matrix here = logits.base.values.slice_rows(position, (batch - 1) * drafts_ + 1);
    here.rows = batch;
    here.stride *= drafts_;
    kernels::run_pipeline(recorder, workspace(), [&](kernels::Pipeline& pipeline) {
      decoder_.tables().score(pipeline, pass(pipeline, rows, position), here);
    });
    chooser.choose(logits, position);
  }
  return {logits};
}

// Drafting has written most of these K and V already, but only an insert knows which were kept.
void ModelMethod::insert(Recorder& recorder, const InsertedRows& inserted) {
  decoder_.forward(recorder,
                   {.rows = inserted.rows, .runs_share_pages = inserted.runs_share_pages});
}

Drafted ModelMethod::draft(Recorder& /*recorder*/, const kernels::OpenBlock& opened,
                           const Chooser& chooser) {
  return run_chain(opened, chooser,
                   [&](kernels::Pipeline& pipeline, const kernels::TokenRows& rows,
                       int /*position*/) { return decoder_.forward(pipeline, {rows}); });
}

}  // namespace draftgraph
