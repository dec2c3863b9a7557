#include "draft/methods/chain_method.hpp"

namespace draftgraph {

Drafted ChainMethod::run_chain(const kernels::OpenBlock& opened, const Chooser& chooser,
                               const Pass& pass) const {
  Recorder& recorder = chooser.recorder;
  const int batch = opened.batch();
  const kernels::DraftLogits logits{
      decoder_.scratch_logits(recorder, opened.sequences, batch, drafts_)};
  // Where the rows lie does not depend on the drafts, so all passes are planned at once.
  const kernels::RowPlan rows = kernels::plan_chain(recorder, opened.sequences, batch, drafts_);
  const auto plans = decoder_.plan_attention(recorder, rows, drafts_);
  for (int position = 0; position < drafts_; ++position) {
    const ScratchScope scope(recorder.rank());
    const Matrix tokens = chooser.previous(position);
    DecoderPass step{{tokens.buffer, rows.slice(position * batch, batch), tokens.stride}};
    for (const kernels::AttentionPlan& plan : plans)
      step.attention.push_back(plan.of_pass(position));
    Matrix here = logits.base.values.slice_rows(position, (batch - 1) * drafts_ + 1);
    here.rows = batch;
    here.stride *= drafts_;
    kernels::run_pipeline(recorder, workspace(), [&](kernels::Pipeline& pipeline) {
      decoder_.tables().score(pipeline, pass(pipeline, step, position), here);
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
                   [&](kernels::Pipeline& pipeline, const DecoderPass& pass, int /*position*/) {
                     return decoder_.forward(pipeline, pass);
                   });
}

}  // namespace draftgraph
