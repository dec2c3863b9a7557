#include "model/layers/layer_weights.hpp"

#include <algorithm>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

std::map<std::string, Matrix*> LayerWeights::streamed() {
  std::map<std::string, Matrix*> matrices;
  for (const auto& [name, linear] : {std::pair("qkv", &qkv),
                                     {"attention_out", &attention_out},
                                     {"mlp_in", &mlp_in},
                                     {"mlp_out", &mlp_out}}) {
    matrices[name] = &linear->weight;
    if (!linear->right.empty()) matrices[concat(name, ".right")] = &linear->right;
  }
  return matrices;
}

std::string LayerLoader::name(int layer, const char* usual, const char* in_gpt2) const {
  return config_.layer_prefix(layer) + (config_.is_gpt2() ? in_gpt2 : usual);
}

kernels::NormWeights LayerLoader::norm(const std::string& module) const {
  kernels::NormWeights weights =
      loader_.norm(module + ".weight", config_.hidden_size, config_.epsilon);
  if (config_.is_gpt2()) {
    weights.shift = loader_.upload(loader_.floats(module + ".bias", {config_.hidden_size}));
  } else {
    loader_.refuse_bias(module + ".weight");
  }
  return weights;
}

std::vector<float> LayerLoader::head_gain(int layer, const char* module) const {
  if (!config_.normed_heads) return {};
  const std::vector<float> stored = loader_.floats(
      concat(config_.layer_prefix(layer), "self_attn.", module, ".weight"), {config_.head_size});
  std::vector<float> gain(stored.size());
  for (int i = 0; i < config_.head_size; ++i)
    gain[i] = stored[stored_channel(i, paired_head_size())];
  return gain;
}

std::vector<Modules::One> LayerLoader::projections(int layer) const {
  const int queries = config_.heads * config_.head_size;
  const int keys = config_.kv_heads * config_.head_size;
  const Range my_queries = shard_.heads.times(config_.head_size);
  const Range my_keys = shard_.kv_heads.times(config_.head_size);
  const std::string prefix = name(layer, "self_attn.", "attn.");
  if (!config_.is_gpt2()) {
    return {{prefix + "q_proj", queries, my_queries, paired_head_size()},
            {prefix + "k_proj", keys, my_keys, paired_head_size()},
            {prefix + "v_proj", keys, my_keys}};
  }
  const auto third = [&](int index) {
    return Modules::One{
        prefix + "c_attn", 3 * queries, {index * queries + my_queries.first, my_queries.count}};
  };
  return {third(0), third(1), third(2)};
}

Linear LayerLoader::project_heads(std::vector<Modules::One> modules, MemoryKind kind) const {
  const int inputs = config_.attention_inputs();
  return load_linear(loader_, config_,
                     {"", std::move(modules), inputs, {0, inputs}, config_.has_qkv_bias}, kind);
}

LayerWeights LayerLoader::layer(int index, MemoryKind kind) const {
  const int hidden = config_.hidden_size;
  const Range whole{0, hidden};
  const auto key = [&](const char* part) { return concat("layers.", index, ".", part); };
  const auto back_to_stream = [&](const char* part, const std::string& module, int inputs,
                                  Range mine, bool has_bias) {
    return load_linear(loader_, config_,
                       {key(part), {{module, hidden, whole}}, inputs, mine, has_bias}, kind);
  };
  Modules mlp_in{key("mlp_in"),
                 {{name(index, "mlp.gate_proj", "mlp.c_fc"), config_.mlp_size, shard_.mlp}},
                 hidden,
                 whole,
                 config_.has_mlp_bias,
                 !config_.is_gpt2()};
  if (mlp_in.interleaves) {
    mlp_in.each.push_back(
        {config_.layer_prefix(index) + "mlp.up_proj", config_.mlp_size, shard_.mlp});
  }
  return {norm(name(index, "input_layernorm", "ln_1")),
          project_heads(projections(index), kind),
          loader_.upload(head_gain(index, "q_norm")),
          loader_.upload(head_gain(index, "k_norm")),
          back_to_stream("attention_out", name(index, "self_attn.o_proj", "attn.c_proj"),
                         config_.heads * config_.head_size, shard_.heads.times(config_.head_size),
                         config_.has_output_bias),
          norm(name(index, "post_attention_layernorm", "ln_2")),
          load_linear(loader_, config_, mlp_in, kind),
          back_to_stream("mlp_out", name(index, "mlp.down_proj", "mlp.c_proj"), config_.mlp_size,
                         shard_.mlp, config_.has_mlp_bias)};
}

StackedKv LayerLoader::stacked_kv() const {
  std::vector<Modules::One> modules;
  std::vector<float> gains;
  for (int layer = 0; layer < config_.layers; ++layer) {
    const std::vector<Modules::One> all = projections(layer);
    modules.insert(modules.end(), all.begin() + 1, all.end());
    std::ranges::copy(head_gain(layer, "k_norm"), std::back_inserter(gains));
  }
  return {project_heads(std::move(modules), MemoryKind::Device), loader_.upload(gains)};
}

kernels::NormWeights LayerLoader::final_norm() const {
  return norm(config_.tensor_prefix + (config_.is_gpt2() ? "ln_f" : "norm"));
}

void LayerLoader::expect_no_more() const {
  if (loader_.checkpoint().has_tensor(
          name(config_.layers, "input_layernorm.weight", "ln_1.weight"))) {
    fail(ErrorCode::InvalidInput, loader_.checkpoint().name(), " has more layers than the ",
         config_.layers, " that ", config_.is_gpt2() ? "n_layer" : "num_hidden_layers",
         " gives in config.json");
  }
}

}  // namespace draftgraph
