// Mistral: Llama whose attention sees only a window of the last positions.
#include <algorithm>
#include <limits>

#include "common/limits.hpp"
#include "model/families/family.hpp"
#include "model/layers/llama_config.hpp"

namespace draftgraph::families {
namespace {

constexpr const char* kWindowKey = "sliding_window";
constexpr const char* kTypesKey = "layer_types";

// Zero for none. In transformers a null turns the window off, but leaving the key out does not.
int read_window(const JsonFile& config) {
  if (!config.has(kWindowKey) && std::ranges::count(config.keys(), kWindowKey) > 0) return 0;
  const int window = config.integer(kWindowKey, 1, std::numeric_limits<int>::max(), 4096);
  return window < kMaxContext ? window : 0;
}

DecoderConfig read(const JsonFile& config) {
  DecoderConfig decoder = read_llama_keys(config, {.max_positions = 131'072, .kv_heads = 8});
  const int window = read_window(config);
  // Ministral lists the layers that slide. Otherwise all do.
  std::vector<std::string> types = config.texts(kTypesKey);
  if (types.empty()) types.assign(decoder.layers.size(), "sliding_attention");
  if (types.size() != decoder.layers.size()) {
    config.refuse(kTypesKey,
                  concat("lists ", types.size(), " layers, but there are ", decoder.layers.size()));
  }
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (types[i] == "sliding_attention") {
      decoder.layers[i].attention.mask.window = window;
    } else if (types[i] != "full_attention") {
      config.refuse(kTypesKey, concat("has ", quote_text(types[i]), ", which ", kUnsupported));
    }
  }
  return decoder;
}

}  // namespace

Family mistral() {
  return {{"mistral", "ministral"}, {"MistralForCausalLM", "MinistralForCausalLM"}, read};
}

}  // namespace draftgraph::families
