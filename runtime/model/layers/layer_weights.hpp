// Finds a decoder layer's tensors, under each family's names.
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
  Linear mlp_in;  // gate and up, in alternate rows, except in GPT-2
  Linear mlp_out;

  // The rest is small, and a layer reads the next one's norm.
  std::map<std::string, Matrix*> streamed();
};

// All layers' K and V projections as one product, for states that skip the layers themselves.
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
  // Llama's name for a layer's module, or else GPT-2's.
  std::string name(int layer, const char* usual, const char* in_gpt2) const;
  kernels::NormWeights norm(const std::string& module) const;
  int paired_head_size() const { return config_.rotates_neighbours ? config_.head_size : 0; }
  std::vector<float> head_gain(int layer, const char* module) const;
  // Query, key and value.
  std::vector<Modules::One> projections(int layer) const;
  Linear project_heads(std::vector<Modules::One> modules, MemoryKind kind) const;

  const WeightLoader& loader_;
  const DecoderConfig& config_;
  const DecoderShard& shard_;
};

}  // namespace draftgraph
