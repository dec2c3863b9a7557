#pragma once

#include <vector>

#include "draftgraph/layer_offload.hpp"
#include "memory/kv_cache.hpp"
#include "model/vocabulary.hpp"
#include "model/weight_loader.hpp"
#include "ops/bookkeeping.hpp"
#include "ops/pipeline.hpp"

namespace draftgraph {

// Where a forward pass copies the residual stream: after layers[i], to the i-th block of columns.
struct Taps {
  std::vector<int> layers;  // -1 is the embedding
  Matrix values;
};

struct DecoderMemory {
  bool streams_layers = false;
  bool fuses_layers = true;
  bool embeds_from_host = false;      // unless the table is also the head
  std::optional<SwapSpace> kv_space;  // by default the weights'
};

// One rank's shard of a Qwen3 decoder, with its K and V. Targets and drafters both use it.
class Decoder {
 public:
  // Collective. `max_rows` bounds the rows of any one pass.
  Decoder(const WeightLoader& loader, const DecoderConfig& config, const KvCapacity& capacity,
          int max_rows, const LentVocabulary& lent = {}, const DecoderMemory& memory = {});

  const DecoderConfig& config() const noexcept { return config_; }
  const DecoderShard& shard() const noexcept { return shard_; }
  const kernels::Workspace& workspace() const noexcept { return workspace_; }
  KvCache& kv() noexcept { return kv_; }
  const SwapSpace& space() const noexcept { return space_; }
  bool embeds_from_host() const noexcept { return embedding_.buffer.kind() == MemoryKind::Pinned; }

  // Returns the hidden states under the final norm, in scratch.
  kernels::Activations forward(Recorder& recorder, const kernels::TokenRows& rows,
                               kernels::Visibility visibility, const Taps& taps = {}) const;
  // In scratch. `hidden` has `rows_each` rows for each of `sequences`.
  kernels::ShardedLogits logits(Recorder& recorder, const kernels::Activations& hidden,
                                const Buffer& sequences, int rows_each) const;
  // Both of those in one pipeline.
  struct Scored {
    kernels::Activations hidden;
    kernels::ShardedLogits logits;
  };
  Scored score(Recorder& recorder, const kernels::TokenRows& rows, kernels::Visibility visibility,
               const Buffer& sequences, const Taps& taps = {}) const;

  // All layers' K and V projections as one product, for states that skip the layers themselves.
  struct StackedKv {
    Matrix weight;
    Buffer key_gains;
  };
  StackedKv load_stacked_kv(const WeightLoader& loader) const;
  void write_stacked_kv(kernels::Pipeline& pipeline, const StackedKv& stacked,
                        const kernels::Activations& states, const RowLayout& layout) const;

 private:
  struct Layer {
    kernels::NormWeights attention_norm;
    Matrix qkv;
    Buffer query_gain;
    Buffer key_gain;
    Matrix attention_out;
    kernels::NormWeights mlp_norm;
    Matrix gate_up;
    Matrix down;

    // The rest is small, and a layer reads the next one's norm.
    std::map<std::string, Matrix*> streamed() {
      return {
          {"qkv", &qkv}, {"attention_out", &attention_out}, {"gate_up", &gate_up}, {"down", &down}};
    }
  };

  kernels::Activations forward(kernels::Pipeline& pipeline, const kernels::TokenRows& rows,
                               kernels::Visibility visibility, const Taps& taps) const;
  kernels::ShardedLogits logits(kernels::Pipeline& pipeline, const kernels::Activations& hidden,
                                const Buffer& sequences, int rows_each) const;
  std::string tensor_name(int layer, const std::string& module) const;
  WeightPart kv_part(const WeightLoader& loader, int layer, const std::string& module) const;
  std::vector<float> head_gain(const WeightLoader& loader, int layer,
                               const std::string& module) const;
  Layer load_layer(const WeightLoader& loader, int layer) const;
  std::vector<Layer> load_layers(const WeightLoader& loader) const;
  Matrix load_vocabulary(const WeightLoader& loader, const std::string& name,
                         MemoryKind kind = MemoryKind::Device) const;
  bool is_tied(const WeightLoader& loader) const;
  // How the residual stream is left by `layer`, or by the embedding for -1.
  kernels::ResidualUpdate update_after(int layer, const Taps& taps) const;

  DecoderConfig config_;
  DecoderShard shard_;
  SwapSpace space_;
  bool fuses_layers_;
  bool shares_table_;  // between the embedding and the head
  std::unique_ptr<LayerOffload> offload_;
  Matrix embedding_;
  std::vector<Layer> layers_;
  kernels::NormWeights final_norm_;
  Matrix head_;
  Buffer frequencies_;
  KvCache kv_;
  kernels::Workspace workspace_;
};

}  // namespace draftgraph
