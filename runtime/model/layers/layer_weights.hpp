// Loads the tensors that a LayerSpec calls for.
#pragma once

#include <map>

#include "model/layers/linear.hpp"

namespace draftgraph {

struct LayerWeights {
  kernels::NormWeights attention_norm;
  Linear qkv;
  Buffer query_gain;
  Buffer key_gain;
  Linear attention_out;
  kernels::NormWeights mlp_norm;
  Linear mlp_in;  // with SwiGLU, gate and up in alternate rows
  Linear mlp_out;

  // The rest is small, and a layer reads the next one's norm.
  std::map<std::string, Matrix*> streamed();
};

// All layers' K and V projections as one product, for states that skip the layers themselves. The
// layers must have one AttentionSpec.
struct StackedKv {
  Linear projection;
  Buffer key_gains;
};

class LayerLoader {
 public:
  LayerLoader(const WeightLoader& loader, const DecoderConfig& config, const DecoderShard& shard)
      : loader_(loader), config_(config), shard_(shard) {}

  LayerWeights layer(int index, MemoryKind kind) const;
  StackedKv stacked_kv() const;
  kernels::NormWeights final_norm() const;
  // After all layers. Throws if the checkpoint has more of them.
  void expect_no_more() const;

 private:
  std::string name(int layer, const char* module) const {
    return config_.layer_prefix(layer) + module;
  }
  kernels::NormWeights norm(const std::string& module, const NormSpec& spec) const;
  std::vector<float> head_gain(int layer, const char* module) const;
  // Query, key and value.
  std::vector<Modules::One> projections(int layer) const;
  Linear project_heads(const AttentionSpec& attention, std::vector<Modules::One> modules,
                       MemoryKind kind) const;

  const WeightLoader& loader_;
  const DecoderConfig& config_;
  const DecoderShard& shard_;
};

}  // namespace draftgraph
