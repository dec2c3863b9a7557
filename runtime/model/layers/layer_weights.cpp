#include "model/layers/layer_weights.hpp"

#include <algorithm>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

int paired_head_size(const AttentionSpec& attention) {
  return attention.rotates_neighbours ? attention.head_size : 0;
}

}  // namespace

std::map<std::string, Matrix*> LayerWeights::streamed() {
  std::map<std::string, Matrix*> matrices;
  for (const auto& [name, linear] : {std::pair("qkv", &qkv),
                                     {"attention_out", &attention_out},
                                     {"mlp_in", &mlp_in},
                                     {"mlp_out", &mlp_out}}) {
    matrices.merge(linear->weight.parts(name));
  }
  return matrices;
}

kernels::NormWeights LayerLoader::norm(const std::string& module, const NormSpec& spec) const {
  kernels::NormWeights weights =
      loader_.norm(module + ".weight", config_.hidden_size, spec.epsilon);
  if (spec.kind == NormSpec::Kind::LayerNorm) {
    weights.shift = loader_.upload(loader_.floats(module + ".bias", {config_.hidden_size}));
  } else {
    loader_.refuse_bias(module + ".weight");
  }
  return weights;
}

std::vector<float> LayerLoader::head_gain(int layer, const char* module) const {
  const AttentionSpec& attention = config_.layers[layer].attention;
  if (!attention.norms_heads) return {};
  const std::vector<float> stored =
      loader_.floats(name(layer, module) + ".weight", {attention.head_size});
  std::vector<float> gain(stored.size());
  for (int i = 0; i < attention.head_size; ++i)
    gain[i] = stored[stored_channel(i, paired_head_size(attention))];
  return gain;
}

std::vector<Modules::One> LayerLoader::projections(int layer) const {
  const AttentionSpec& attention = config_.layers[layer].attention;
  const TensorNames& names = config_.names;
  const int queries = attention.heads * attention.head_size;
  const int keys = attention.kv_heads * attention.head_size;
  const Range my_queries = shard_.layers[layer].heads.times(attention.head_size);
  const Range my_keys = shard_.layers[layer].kv_heads.times(attention.head_size);
  const int paired = paired_head_size(attention);
  if (names.key != nullptr) {
    return {{name(layer, names.query), queries, my_queries, paired},
            {name(layer, names.key), keys, my_keys, paired},
            {name(layer, names.value), keys, my_keys}};
  }
  const std::string all = name(layer, names.query);
  const int outputs = queries + 2 * keys;
  return {{all, outputs, my_queries, paired},
          {all, outputs, {queries + my_keys.first, my_keys.count}, paired},
          {all, outputs, {queries + keys + my_keys.first, my_keys.count}}};
}

Linear LayerLoader::project_heads(const AttentionSpec& attention, std::vector<Modules::One> modules,
                                  MemoryKind kind) const {
  return load_linear(
      loader_, config_,
      {"", std::move(modules), attention.inputs, {0, attention.inputs}, attention.has_qkv_bias},
      kind);
}

LayerWeights LayerLoader::layer(int index, MemoryKind kind) const {
  const auto& [norm_spec, attention, mlp] = config_.layers[index];
  const LayerShard& shard = shard_.layers[index];
  const TensorNames& names = config_.names;
  const int hidden = config_.hidden_size;
  const Range whole{0, hidden};
  const auto key = [&](const char* part) { return concat("layers.", index, ".", part); };
  const auto back_to_stream = [&](const char* part, const char* module, int inputs, Range mine,
                                  bool has_bias) {
    return load_linear(loader_, config_,
                       {key(part), {{name(index, module), hidden, whole}}, inputs, mine, has_bias},
                       kind);
  };
  const bool is_gated = mlp.activation == MlpSpec::Activation::SwiGlu;
  Modules mlp_in{key("mlp_in"), {}, hidden, whole, mlp.has_bias, is_gated};
  if (is_gated) mlp_in.each.push_back({name(index, names.gate), mlp.size, shard.mlp});
  mlp_in.each.push_back({name(index, names.up), mlp.size, shard.mlp});
  return {
      norm(name(index, names.attention_norm), norm_spec),
      project_heads(attention, projections(index), kind),
      loader_.upload(head_gain(index, names.query_norm)),
      loader_.upload(head_gain(index, names.key_norm)),
      back_to_stream("attention_out", names.attention_out, attention.heads * attention.head_size,
                     shard.heads.times(attention.head_size), attention.has_output_bias),
      norm(name(index, names.mlp_norm), norm_spec),
      load_linear(loader_, config_, mlp_in, kind),
      back_to_stream("mlp_out", names.down, mlp.size, shard.mlp, mlp.has_bias)};
}

StackedKv LayerLoader::stacked_kv() const {
  std::vector<Modules::One> modules;
  std::vector<float> gains;
  for (int layer = 0; layer < config_.layer_count(); ++layer) {
    const std::vector<Modules::One> all = projections(layer);
    modules.insert(modules.end(), all.begin() + 1, all.end());
    std::ranges::copy(head_gain(layer, config_.names.key_norm), std::back_inserter(gains));
  }
  return {project_heads(config_.layers.front().attention, std::move(modules), MemoryKind::Device),
          loader_.upload(gains)};
}

kernels::NormWeights LayerLoader::final_norm() const {
  return norm(config_.tensor_prefix + config_.names.final_norm, config_.final_norm);
}

void LayerLoader::expect_no_more() const {
  const int layers = config_.layer_count();
  if (loader_.checkpoint().has_tensor(name(layers, config_.names.attention_norm) + ".weight")) {
    fail(ErrorCode::InvalidInput, loader_.checkpoint().name(), " has more layers than the ", layers,
         " that ", config_.names.layer_count_key, " gives in config.json");
  }
}

}  // namespace draftgraph
