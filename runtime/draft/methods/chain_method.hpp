#pragma once

#include <functional>

#include "draft/methods/draft_method.hpp"

namespace draftgraph {

// Makes one draft with each pass of its decoder.
class ChainMethod : public DecoderMethod {
 public:
  using DecoderMethod::DecoderMethod;

 protected:
  // Returns the hidden states of one row for each sequence, `position` past the anchors.
  using Pass =
      std::function<kernels::Activations(kernels::Pipeline&, const DecoderPass&, int position)>;

  Drafted run_chain(const kernels::OpenBlock& opened, const Chooser& chooser,
                    const Pass& pass) const;
};

// Any language model with the target's tokenizer.
class ModelMethod final : public ChainMethod {
 public:
  using ChainMethod::ChainMethod;

  void insert(Recorder& recorder, const InsertedRows& inserted) override;
  Drafted draft(Recorder& recorder, const kernels::OpenBlock& opened,
                const Chooser& chooser) override;
};

}  // namespace draftgraph
