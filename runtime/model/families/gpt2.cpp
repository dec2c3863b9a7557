// GPT-2: LayerNorms, learned positions, an MLP without a gate, and names of its own.
#include "common/limits.hpp"
#include "model/checkpoint/settings.hpp"
#include "model/families/family.hpp"
#include "model/layers/llama_config.hpp"

namespace draftgraph::families {
namespace {

constexpr TensorNames kNames{.model = "transformer.",
                             .embedding = "wte",
                             .positions = "wpe",
                             .final_norm = "ln_f",
                             .layers = "h.",
                             .layer_count_key = "n_layer",
                             .attention_norm = "ln_1",
                             .query = "attn.c_attn",
                             .key = nullptr,
                             .attention_out = "attn.c_proj",
                             .mlp_norm = "ln_2",
                             .up = "mlp.c_fc",
                             .down = "mlp.c_proj",
                             .is_transposed = true};

DecoderConfig read(const JsonFile& config) {
  refuse_windows(config);
  expect_activation(config, "activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  const auto size = [&](const char* key, const char* newer_key, int most, int fallback) {
    return Settings({config}).integer({newer_key, key}, 1, most, fallback);
  };
  const int hidden = size("n_embd", "hidden_size", kMaxHiddenSize, 768);
  const int heads = size("n_head", "num_attention_heads", kMaxHeads, 12);
  if (hidden % (2 * heads) != 0 || hidden / heads > kMaxHeadSize) {
    config.refuse("n_head", concat("must split the hidden size, ", hidden,
                                   ", into heads of an even size, up to ", kMaxHeadSize));
  }
  const LayerSpec layer{
      {NormSpec::Kind::LayerNorm,
       static_cast<float>(config.positive_number("layer_norm_epsilon", 1e-5))},
      {.inputs = hidden,
       .heads = heads,
       .kv_heads = heads,
       .head_size = hidden / heads,
       .rope = {std::vector<float>(hidden / heads / 2)},  // which turns nothing
       .has_qkv_bias = true,
       .has_output_bias = true},
      {config.integer("n_inner", 1, kMaxMlpSize, 4 * hidden), MlpSpec::Activation::Gelu, true}};
  return {.hidden_size = hidden,
          .vocabulary = config.integer("vocab_size", 1, kMaxVocabulary, 50'257),
          .max_positions = size("n_positions", "max_position_embeddings", kMaxContext, 1024),
          .layers = std::vector(size("n_layer", "num_hidden_layers", kMaxLayers, 12), layer),
          .final_norm = layer.norm,
          .tied_embeddings = config.flag("tie_word_embeddings", true),
          .names = kNames};
}

}  // namespace

Family gpt2() { return {{"gpt2"}, {"GPT2LMHeadModel"}, read}; }

}  // namespace draftgraph::families
