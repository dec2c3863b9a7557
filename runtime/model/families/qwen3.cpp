// Qwen3: Llama with an RMSNorm on each head of Q and K.
#include "model/families/family.hpp"
#include "model/layers/llama_config.hpp"

namespace draftgraph::families {
namespace {

DecoderConfig read(const JsonFile& config) {
  refuse_windows(config);
  DecoderConfig decoder = read_llama_keys(config, {.max_positions = 32'768, .head_size = 128});
  for (LayerSpec& layer : decoder.layers) layer.attention.norms_heads = true;
  return decoder;
}

}  // namespace

Family qwen3() { return {{"qwen3"}, {"Qwen3ForCausalLM"}, read}; }

}  // namespace draftgraph::families
