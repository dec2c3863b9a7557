#include "model/layers/llama_config.hpp"

#include <algorithm>
#include <limits>

#include "common/limits.hpp"

namespace draftgraph {
namespace {

AttentionSpec read_heads(const JsonFile& config, const LlamaDefaults& defaults, int hidden) {
  const int heads = config.integer("num_attention_heads", 1, kMaxHeads);
  const int kv_heads = config.integer("num_key_value_heads", 1, heads,
                                      defaults.kv_heads > 0 ? defaults.kv_heads : heads);
  const int size = config.integer("head_dim", 2, kMaxHeadSize,
                                  defaults.head_size > 0 ? defaults.head_size : hidden / heads);
  if (heads % kv_heads != 0)
    config.refuse("num_key_value_heads", concat("must divide the ", heads, " attention heads"));
  if (size % 2 != 0 || size < 2 || size > kMaxHeadSize) {
    config.refuse("head_dim",
                  concat("must be even, and from 2 to ", kMaxHeadSize, ", but it comes to ", size));
  }
  if (config.integer("v_head_dim", 2, kMaxHeadSize, size) != size)
    config.doubt("v_head_dim", concat("differs from head_dim, which ", kUnsupported));
  const bool has_bias = config.flag("attention_bias", false);
  return {.inputs = hidden,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_size = size,
          .has_qkv_bias = has_bias,
          .has_output_bias = has_bias};
}

}  // namespace

DecoderConfig read_llama_keys(const JsonFile& config, const LlamaDefaults& defaults) {
  expect_activation(config, "hidden_act", {"silu", "swish"});
  const int hidden = config.integer("hidden_size", 1, kMaxHiddenSize);
  LayerSpec layer{{.epsilon = static_cast<float>(config.positive_number("rms_norm_eps", 1e-6))},
                  read_heads(config, defaults, hidden),
                  {.size = config.integer("intermediate_size", 1, kMaxMlpSize),
                   .has_bias = config.flag("mlp_bias", false)}};
  const int positions =
      config.integer("max_position_embeddings", 1, kMaxContext, defaults.max_positions);
  layer.attention.rope = read_rope(config, layer.attention.head_size, positions);
  return {.hidden_size = hidden,
          .vocabulary = config.integer("vocab_size", 1, kMaxVocabulary),
          .max_positions = std::max(positions, layer.attention.rope.stretched_positions),
          .layers = std::vector(config.integer("num_hidden_layers", 1, kMaxLayers), layer),
          .final_norm = layer.norm,
          .tied_embeddings = config.flag("tie_word_embeddings", false)};
}

void refuse_windows(const JsonFile& config) {
  config.ignore(
      {"sliding_window", "use_sliding_window", "max_window_layers"});  // past these checks
  const std::vector<std::string> types = config.texts("layer_types");
  for (const std::string& type : types) {
    if (type != "full_attention")
      config.refuse("layer_types", concat("has '", type, "', which ", kUnsupported));
  }
  if (!types.empty()) return;
  // Qwen's window has a switch, which configs copied from Qwen's keep, and it starts at the layer
  // that max_window_layers gives.
  const bool is_switched =
      config.has("use_sliding_window") || config.text("model_type", "").starts_with("qwen");
  if (!is_switched && config.is_set("sliding_window") &&
      config.integer("sliding_window", 1, std::numeric_limits<int>::max()) <
          config.integer("max_position_embeddings", 1, kMaxContext, kMaxContext)) {
    config.refuse("sliding_window", kUnsupported);
  }
  if (config.flag("use_sliding_window", false) &&
      config.integer("max_window_layers", 0, kMaxLayers, 0) <
          config.integer("num_hidden_layers", 1, kMaxLayers, kMaxLayers)) {
    config.refuse("use_sliding_window", kUnsupported);
  }
}

void expect_activation(const JsonFile& config, const std::string& key,
                       const std::vector<std::string>& same_names) {
  const std::string activation = config.text(key, same_names.front());
  if (std::ranges::count(same_names, activation) > 0) return;
  config.refuse(key, concat("is '", activation, "', which ", kUnsupported));
}

}  // namespace draftgraph
