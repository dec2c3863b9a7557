#pragma once

#include "draft/methods/draft_method.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

// `fc`, which makes one state of a position's taps, and the norm that follows it. Ranks split its
// inputs.
class TapProjection {
 public:
  TapProjection(const MethodSetup& setup, const std::string& norm_name) {
    constexpr int kColumnAlignment = 8;  // a product's input starts on a 16-byte boundary
    const WeightLoader& loader = setup.loader;
    const DecoderConfig& decoder = setup.config.decoder;
    const int width = static_cast<int>(setup.config.spec.taps.size()) * decoder.hidden_size;
    columns_ = split_evenly(width, kColumnAlignment, loader.shard().index, loader.shard().count,
                            loader.checkpoint().name() + ": a tap width");
    WeightPart stored;
    try {
      stored = loader.columns_of(decoder.tensor_prefix + "fc.weight", decoder.hidden_size, width,
                                 columns_);
    } catch (const Error& error) {
      const DrafterSpec& spec = setup.config.spec;
      fail(error.code(), error.what(), ", with ", spec.taps.size(), " taps (", spec.taps_source,
           ")");
    }
    weight_ = loader.stack({stored});
    norm_ = loader.norm(norm_name, decoder.hidden_size, decoder.final_norm.epsilon);
  }

  const kernels::NormWeights& norm() const noexcept { return norm_; }

  // In scratch.
  kernels::ResidualStream project(kernels::Pipeline& pipeline, const Matrix& taps) const {
    auto states = kernels::ResidualStream::scratch(pipeline.recorder(), weight_.dtype(), taps.rows,
                                                   weight_.outputs());
    kernels::project_residual(pipeline,
                              {"fc", {taps.slice_columns(columns_.first, columns_.count)}, weight_},
                              {.accumulate = false, .next_norm = norm_}, states);
    return states;
  }

 private:
  Range columns_;
  kernels::Weight weight_;
  kernels::NormWeights norm_;
};

}  // namespace draftgraph
