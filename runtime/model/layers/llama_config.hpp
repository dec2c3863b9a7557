// Reads the config keys that Llama began, and that most families and drafters have taken over.
#pragma once

#include "model/layers/decoder_config.hpp"

namespace draftgraph {

// What a family's config class in transformers gives a key that is absent.
struct LlamaDefaults {
  int max_positions = 0;
  int head_size = 0;  // 0: the hidden size over the heads
  int kv_heads = 0;   // 0: as many as there are heads
};

// Layers of RMSNorm, rotary attention and SwiGLU. It does not read the keys of windows.
DecoderConfig read_llama_keys(const JsonFile& config, const LlamaDefaults& defaults);

// For a family whose windows are not implemented.
void refuse_windows(const JsonFile& config);

// `same_names` are those of one function, the default first.
void expect_activation(const JsonFile& config, const std::string& key,
                       const std::vector<std::string>& same_names);

}  // namespace draftgraph
