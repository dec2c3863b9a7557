#include "model/config.hpp"

#include <algorithm>

#include "draftgraph/error.hpp"
#include "model/limits.hpp"

namespace draftgraph {
namespace {

constexpr const char* kUnsupported = "is not supported";

void refuse_unsupported(const JsonFile& config) {
  if (config.has("quantization_config")) config.refuse("quantization_config", kUnsupported);
  for (const char* key : {"attention_bias", "mlp_bias", "use_sliding_window"}) {
    if (config.flag(key, false)) config.refuse(key, kUnsupported);
  }
  const std::string activation = config.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    config.refuse("hidden_act", concat("is '", activation, "', which ", kUnsupported));
  }
  for (const std::string& type : config.texts("layer_types")) {
    if (type != "full_attention")
      config.refuse("layer_types", concat("has '", type, "', which ", kUnsupported));
  }
}

double read_rope_theta(const JsonFile& config) {
  double theta = config.positive_number("rope_theta", 10'000);
  for (const JsonFile& rope :
       {config, config.object("rope_scaling"), config.object("rope_parameters")}) {
    const std::string type = rope.text("rope_type", rope.text("type", "default"));
    if (type != "default")
      rope.refuse("rope_type", concat("is '", type, "', which ", kUnsupported));
    if (rope.positive_number("partial_rotary_factor", 1) != 1) {
      rope.refuse("partial_rotary_factor", kUnsupported);
    }
    theta = rope.positive_number("rope_theta", theta);
  }
  return theta;
}

}  // namespace

void expect_architecture(const JsonFile& config, const std::string& expected,
                         const std::string& role) {
  const std::vector<std::string> named = config.texts("architectures");
  if (std::ranges::find(named, expected) != named.end()) return;
  config.refuse("architectures", concat(named.empty() ? "is missing" : "is " + named.front(),
                                        ", but a ", role, " must be ", expected));
}

// Fallbacks are those of transformers' Qwen3Config.
DecoderConfig read_qwen3_config(const JsonFile& config) {
  refuse_unsupported(config);
  const int heads = config.integer("num_attention_heads", 1, 1024);
  DecoderConfig decoder{
      .hidden_size = config.integer("hidden_size", 1, 1 << 16),
      .mlp_size = config.integer("intermediate_size", 1, 1 << 18),
      .layers = config.integer("num_hidden_layers", 1, kMaxLayers),
      .heads = heads,
      .kv_heads = config.integer("num_key_value_heads", 1, heads, heads),
      .head_size = config.integer("head_dim", 2, 1024, 128),
      .vocabulary = config.integer("vocab_size", 1, kMaxVocabulary),
      .max_positions = config.integer("max_position_embeddings", 1, kMaxContext, 32'768),
      .epsilon = static_cast<float>(config.positive_number("rms_norm_eps", 1e-6)),
      .rope_theta = read_rope_theta(config),
      .tied_embeddings = config.flag("tie_word_embeddings", false)};
  if (heads % decoder.kv_heads != 0) {
    config.refuse("num_key_value_heads", concat("must divide the ", heads, " attention heads"));
  }
  if (decoder.head_size % 2 != 0) config.refuse("head_dim", "must be even");
  return decoder;
}

}  // namespace draftgraph
