#pragma once

#include <string>

#include "model/json_file.hpp"

namespace draftgraph {

struct DecoderConfig {
  int hidden_size = 0;
  int mlp_size = 0;
  int layers = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int vocabulary = 0;
  int max_positions = 0;
  float epsilon = 0;
  double rope_theta = 0;
  bool tied_embeddings = false;
  bool normed_heads = true;  // Q and K pass through an RMSNorm, as in Qwen3 and not in Llama
  std::string tensor_prefix;
};

// Throws unless `architectures` names `expected`. `role` is what the model was given as.
void expect_architecture(const JsonFile& config, const std::string& expected,
                         const std::string& role);

// Refuses, by name, any setting that would change the results and is not implemented.
DecoderConfig read_qwen3_config(const JsonFile& config);

}  // namespace draftgraph
