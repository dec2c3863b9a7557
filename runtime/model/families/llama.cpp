#include "model/families/family.hpp"
#include "model/layers/llama_config.hpp"

namespace draftgraph::families {
namespace {

DecoderConfig read(const JsonFile& config) {
  refuse_windows(config);
  return read_llama_keys(config, {.max_positions = 2048});
}

}  // namespace

Family llama() { return {{"llama"}, {"LlamaForCausalLM", "LLaMAForCausalLM"}, read}; }

}  // namespace draftgraph::families
