#include "draft/methods/block_method.hpp"

#include <algorithm>

#include "rows/elementwise.hpp"

namespace draftgraph {

BlockMethod::BlockMethod(const MethodSetup& setup)
    : DecoderMethod(setup),
      first_row_(setup.config.block.first_row),
      taps_(setup, setup.config.decoder.tensor_prefix + "hidden_norm.weight"),
      context_kv_(decoder_.load_stacked_kv(setup.loader)) {
  const WeightLoader& loader = setup.loader;
  const BlockConfig& block = setup.config.block;
  if (block.markov_rank > 0) load_markov_head(loader, block);
  const std::string head = decoder_.config().tensor_prefix + "confidence_head.proj";
  // It never changes a draft, so it may be stored and turned off.
  for (const char* part : {".weight", ".bias"}) loader.audit().excuse(head + part);
  if (!block.has_confidence) return;
  const int inputs =
      decoder_.config().hidden_size + (block.confidence_reads_markov ? block.markov_rank : 0);
  confidence_ = {loader.upload(loader.floats(head + ".weight", {1, inputs})),
                 loader.floats(head + ".bias", {1}).front()};
}

void BlockMethod::load_markov_head(const WeightLoader& loader, const BlockConfig& block) {
  const DecoderConfig& config = decoder_.config();
  const std::string head = config.tensor_prefix + "markov_head.";
  const int rank = block.markov_rank;
  const Range tokens = decoder_.shard().vocabulary;
  // Every rank holds all of W1, which saves an exchange at each position.
  markov_w1_ = loader.stack(
      {loader.rows_of(head + "markov_w1.weight", config.vocabulary, rank, {0, config.vocabulary})});
  const std::string w2 = head + "markov_w2.weight";
  std::vector<int> draft_ids = read_draft_ids(loader.checkpoint(), config, tokens);
  // Any row will do for a token outside a reduced vocabulary, since its logit is minus infinity.
  std::ranges::replace(draft_ids, -1, 0);
  markov_w2_ = draft_ids.empty()
                   ? loader.stack({loader.rows_of(w2, config.vocabulary, rank, tokens)})
                   : loader.pick(loader.rows_of(w2, config.draft_vocabulary, rank,
                                                {0, config.draft_vocabulary}),
                                 draft_ids);
  if (block.markov_kind == MarkovKind::Plain) return;

  const bool is_recurrent = block.markov_kind == MarkovKind::Recurrent;
  const std::string module = head + (is_recurrent ? "joint_proj" : "gate_proj");
  const int outputs = is_recurrent ? 3 * rank : rank;
  const int inputs = config.hidden_size + (is_recurrent ? 2 * rank : rank);
  const Linear cell = load_linear(loader, config,
                                  {"",
                                   {{module, outputs, {0, outputs}}},
                                   inputs,
                                   {0, inputs},
                                   loader.checkpoint().has_tensor(module + ".bias")});
  cell_ = {cell.weight.values(), cell.bias, is_recurrent};
}

void BlockMethod::insert(Recorder& recorder, const InsertedRows& inserted) {
  kernels::run_pipeline(recorder, workspace(), [&](kernels::Pipeline& pipeline) {
    decoder_.write_stacked_kv(pipeline, context_kv_, taps_.project(pipeline, inserted.taps).normed,
                              inserted.rows.plan);
  });
}

// The whole block runs, as it did in training, however few of its rows are used.
Drafted BlockMethod::draft(Recorder& recorder, const kernels::OpenBlock& opened,
                           const Chooser& chooser) {
  Drafted drafted{{{}, markov_w1_, markov_w2_}, {}, confidence_};
  Matrix winners;
  kernels::run_pipeline(recorder, workspace(), [&](kernels::Pipeline& pipeline) {
    drafted.hidden = kernels::pick_rows(pipeline, decoder_.forward(pipeline, {opened.rows}),
                                        opened.rows.plan.longest_run, first_row_, drafts_);
    // Even where winners take their place, so that priming a large batch covers the small ones.
    drafted.logits.base =
        decoder_.scratch_logits(recorder, opened.sequences, opened.batch(), drafts_);
    if (chooser.takes_likeliest && markov_w2_.empty())
      winners = decoder_.tables().find_winners(pipeline, drafted.hidden);
    if (winners.empty())
      decoder_.tables().score(pipeline, drafted.hidden, drafted.logits.base.values);
  });
  if (!winners.empty()) {
    kernels::select_winners(recorder, workspace(), drafted.logits.base, winners, chooser.outputs);
  } else if (cell_.weight.empty()) {
    chooser.choose_all(drafted.logits);
  } else {
    choose_through_cell(drafted, chooser);
  }
  return drafted;
}

void BlockMethod::choose_through_cell(const Drafted& drafted, const Chooser& chooser) const {
  Recorder& recorder = chooser.recorder;
  const ScratchScope scope(recorder.rank());
  const Matrix state =
      Matrix::scratch(recorder, DType::F32, chooser.anchors.rows, markov_w1_.columns);
  for (int position = 0; position < drafts_; ++position) {
    const ScratchScope step_scope(recorder.rank());
    const Matrix latents = kernels::step_markov_cell(
        recorder, workspace(), cell_,
        {markov_w1_, chooser.previous(position), drafted.hidden, position, state});
    kernels::select(recorder, workspace(), {drafted.logits.base, latents, markov_w2_}, {},
                    chooser.outputs, position);
  }
}

}  // namespace draftgraph
