// DFlash (arXiv 2602.06036) and DSpark (arXiv 2607.05147): one pass over an anchor and masks gives
// logits for a whole block. DSpark's low-rank Markov head then conditions each position on the
// token chosen before it.
#pragma once

#include "draft/methods/tap_projection.hpp"
#include "sampling/markov_cell.hpp"

namespace draftgraph {

class BlockMethod final : public DecoderMethod {
 public:
  explicit BlockMethod(const MethodSetup& setup);

  void insert(Recorder& recorder, const InsertedRows& inserted) override;
  Drafted draft(Recorder& recorder, const kernels::OpenBlock& opened,
                const Chooser& chooser) override;

 private:
  void load_markov_head(const WeightLoader& loader, const BlockConfig& block);
  void choose_through_cell(const Drafted& drafted, const Chooser& chooser) const;

  int first_row_;
  TapProjection taps_;
  StackedKv context_kv_;
  Matrix markov_w1_;
  Matrix markov_w2_;
  kernels::MarkovCell cell_;  // empty for the plain head
  kernels::ConfidenceHead confidence_;
};

}  // namespace draftgraph
