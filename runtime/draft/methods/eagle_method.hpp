// EAGLE-3 (arXiv 2503.01840): one layer, which reads a token beside the state of the position
// before.
//
// The paper files that pair under the state's position. Here it is under the token's, one later,
// which rotary attention cannot tell apart, and position 0 stays unseen. With each state kept in
// the pages too, a page then depends on no later token, and a draft on nothing but the pages.
#pragma once

#include "draft/methods/chain_method.hpp"
#include "draft/methods/tap_projection.hpp"
#include "rows/page_states.hpp"

namespace draftgraph {

class EagleMethod final : public ChainMethod {
 public:
  explicit EagleMethod(const MethodSetup& setup);

  void insert(Recorder& recorder, const InsertedRows& inserted) override;
  Drafted draft(Recorder& recorder, const kernels::OpenBlock& opened,
                const Chooser& chooser) override;

 private:
  // The layers that follow those with K and V.
  kernels::CacheGroup state_pages() {
    const int first = decoder_.config().layer_count();
    return kv().spec().layers(first, static_cast<int>(kv().spec().places.size()) - first);
  }
  // Attention's input, in scratch: each row's normed embedding beside its normed state.
  kernels::Activations pair_up(kernels::Pipeline& pipeline, const kernels::TokenRows& rows,
                               const Matrix& states);

  bool norms_before_residual_;
  TapProjection taps_;
  StackedKv context_kv_;
};

}  // namespace draftgraph
