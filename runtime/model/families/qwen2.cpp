// Qwen2 and Qwen2.5: Llama with biases on Q, K and V, whatever attention_bias says.
#include "model/families/family.hpp"
#include "model/layers/llama_config.hpp"

namespace draftgraph::families {
namespace {

DecoderConfig read(const JsonFile& config) {
  refuse_windows(config);
  DecoderConfig decoder = read_llama_keys(config, {.max_positions = 32'768});
  for (LayerSpec& layer : decoder.layers) {
    layer.attention.has_qkv_bias = true;
    layer.attention.has_output_bias = false;
  }
  return decoder;
}

}  // namespace

Family qwen2() { return {{"qwen2"}, {"Qwen2ForCausalLM"}, read}; }

}  // namespace draftgraph::families
