#include "model/config.hpp"

#include <algorithm>
#include <limits>

#include "common/limits.hpp"
#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/key_audit.hpp"
#include "model/checkpoint/settings.hpp"

namespace draftgraph {
namespace {

constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadSize = 1024;
constexpr int kMaxMlpSize = 1 << 18;

void expect_activation(const JsonFile& config, const std::string& key,
                       const std::vector<std::string>& same_names) {
  const std::string activation = config.text(key, same_names.front());
  if (std::ranges::count(same_names, activation) > 0) return;
  config.refuse(key, concat("is '", activation, "', which ", kUnsupported));
}

void check_heads(const JsonFile& config, const DecoderConfig& decoder) {
  if (decoder.heads % decoder.kv_heads != 0) {
    config.refuse("num_key_value_heads",
                  concat("must divide the ", decoder.heads, " attention heads"));
  }
  if (decoder.head_size % 2 != 0 || decoder.head_size < 2 || decoder.head_size > kMaxHeadSize) {
    config.refuse("head_dim", concat("must be even, and from 2 to ", kMaxHeadSize,
                                     ", but it comes to ", decoder.head_size));
  }
}

// Here and below, fallbacks are those of transformers' config classes.
DecoderConfig read_gpt2(const JsonFile& config) {
  expect_activation(config, "activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  const auto size = [&](const char* key, const char* newer_key, int most, int fallback) {
    return Settings({config}).integer({newer_key, key}, 1, most, fallback);
  };
  const int hidden = size("n_embd", "hidden_size", kMaxHiddenSize, 768);
  const int heads = size("n_head", "num_attention_heads", kMaxHeads, 12);
  if (hidden % (2 * heads) != 0) {
    config.refuse("n_head",
                  concat("must split the hidden size, ", hidden, ", into heads of an even size"));
  }
  return {.family = Family::Gpt2,
          .hidden_size = hidden,
          .mlp_size = config.integer("n_inner", 1, kMaxMlpSize, 4 * hidden),
          .layers = size("n_layer", "num_hidden_layers", kMaxLayers, 12),
          .heads = heads,
          .kv_heads = heads,
          .head_size = hidden / heads,
          .vocabulary = config.integer("vocab_size", 1, kMaxVocabulary, 50'257),
          .max_positions = size("n_positions", "max_position_embeddings", kMaxContext, 1024),
          .epsilon = static_cast<float>(config.positive_number("layer_norm_epsilon", 1e-5)),
          .rope = {std::vector<float>(hidden / heads / 2)},  // which turns nothing
          .tied_embeddings = config.flag("tie_word_embeddings", true),
          .has_qkv_bias = true,
          .has_output_bias = true,
          .has_mlp_bias = true};
}

DecoderConfig read_rotary(const JsonFile& config, Family family) {
  expect_activation(config, "hidden_act", {"silu", "swish"});
  const int hidden = config.integer("hidden_size", 1, kMaxHiddenSize);
  const int heads = config.integer("num_attention_heads", 1, kMaxHeads);
  const bool is_llama = family == Family::Llama;
  // Qwen2 has its biases whatever this says.
  const bool has_attention_bias = config.flag("attention_bias", false) && family != Family::Qwen2;
  DecoderConfig decoder{.family = family,
                        .hidden_size = hidden,
                        .mlp_size = config.integer("intermediate_size", 1, kMaxMlpSize),
                        .layers = config.integer("num_hidden_layers", 1, kMaxLayers),
                        .heads = heads,
                        .kv_heads = config.integer("num_key_value_heads", 1, heads, heads),
                        .head_size = config.integer("head_dim", 2, kMaxHeadSize,
                                                    family == Family::Qwen3 ? 128 : hidden / heads),
                        .vocabulary = config.integer("vocab_size", 1, kMaxVocabulary),
                        .max_positions = config.integer("max_position_embeddings", 1, kMaxContext,
                                                        is_llama ? 2048 : 32'768),
                        .epsilon = static_cast<float>(config.positive_number("rms_norm_eps", 1e-6)),
                        .tied_embeddings = config.flag("tie_word_embeddings", false),
                        .normed_heads = family == Family::Qwen3,
                        .has_qkv_bias = has_attention_bias || family == Family::Qwen2,
                        .has_output_bias = has_attention_bias,
                        .has_mlp_bias = config.flag("mlp_bias", false)};
  if (config.integer("v_head_dim", 2, kMaxHeadSize, decoder.head_size) != decoder.head_size)
    config.doubt("v_head_dim", concat("differs from head_dim, which ", kUnsupported));
  decoder.rope = read_rope(config, decoder.head_size, decoder.max_positions);
  decoder.max_positions = std::max(decoder.max_positions, decoder.rope.stretched_positions);
  return decoder;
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

}  // namespace

std::string DecoderConfig::layer_prefix(int layer) const {
  if (has_midlayer && layer == 0) return tensor_prefix + "midlayer.";
  return concat(tensor_prefix, is_gpt2() ? "h." : "layers.", layer, ".");
}

std::string DecoderConfig::embedding_name() const {
  return tensor_prefix + (is_gpt2() ? "wte.weight" : "embed_tokens.weight");
}

std::string architecture_of(const JsonFile& config) {
  const std::vector<std::string> named = config.texts("architectures");
  if (!named.empty()) return named.front();
  if (!config.has("model_type")) config.refuse("architectures", "is missing");
  return config.text("model_type");
}

std::optional<Family> family_of(const JsonFile& config) {
  static const std::map<std::string, Family> kFamilies{{"LlamaForCausalLM", Family::Llama},
                                                       {"LLaMAForCausalLM", Family::Llama},
                                                       {"llama", Family::Llama},
                                                       {"Qwen2ForCausalLM", Family::Qwen2},
                                                       {"qwen2", Family::Qwen2},
                                                       {"Qwen3ForCausalLM", Family::Qwen3},
                                                       {"qwen3", Family::Qwen3},
                                                       {"GPT2LMHeadModel", Family::Gpt2},
                                                       {"gpt2", Family::Gpt2}};
  const auto found = kFamilies.find(architecture_of(config));
  // The first EAGLE-3 drafters call themselves Llamas.
  if (found == kFamilies.end() || config.has("draft_vocab_size")) return {};
  // transformers goes by model_type, so it would run another model.
  const std::string type = config.text("model_type", found->first);
  if (!kFamilies.contains(type) || kFamilies.at(type) != found->second) {
    config.refuse("model_type", concat("is '", type, "', which does not go with ", found->first));
  }
  return found->second;
}

DecoderConfig read_decoder_config(const JsonFile& config, Family family) {
  refuse_windows(config);
  DecoderConfig decoder = family == Family::Gpt2 ? read_gpt2(config) : read_rotary(config, family);
  check_heads(config, decoder);
  return decoder;
}

DecoderConfig read_language_model(const Checkpoint& checkpoint) {
  const JsonFile file = read_config(checkpoint);
  const std::optional<Family> family = family_of(file);
  if (!family) {
    file.refuse("architectures",
                concat("is ", architecture_of(file), ", but a target must be ", kFamilyNames));
  }
  if (checkpoint.has_tensor("fc.weight")) {
    fail(ErrorCode::InvalidInput, checkpoint.name(),
         " has a tensor 'fc.weight', as a drafter of EAGLE 1 or 2 does, which ", kUnsupported);
  }
  DecoderConfig config = read_decoder_config(file, *family);
  config.factoring = Factoring::read(file, config.layers);
  config.warnings = audit_keys(file);
  // A model that was saved without its head, as GPT-2 was, has no prefix.
  const std::string prefix = config.is_gpt2() ? "transformer." : "model.";
  const std::string bare = config.embedding_name();
  if (checkpoint.has_tensor(prefix + bare) || !checkpoint.has_tensor(bare))
    config.tensor_prefix = prefix;
  return config;
}

}  // namespace draftgraph
