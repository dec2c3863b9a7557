#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/factoring.hpp"
#include "model/layers/rope.hpp"

namespace draftgraph {

// GPT-2 has LayerNorms, learned positions, an MLP without a gate, and its own names for tensors.
enum class Family : std::uint8_t { Llama, Qwen2, Qwen3, Gpt2 };

struct DecoderConfig {
  Family family = Family::Qwen3;
  int hidden_size = 0;
  int mlp_size = 0;
  int layers = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int vocabulary = 0;
  int max_positions = 0;
  float epsilon = 0;
  Rope rope;
  bool tied_embeddings = false;
  bool normed_heads = false;  // Q and K pass through an RMSNorm
  bool has_qkv_bias = false;
  bool has_output_bias = false;  // of attention
  bool has_mlp_bias = false;
  std::string tensor_prefix;
  Factoring factoring;
  std::vector<std::string> warnings;

  // The rest is for drafters.
  int draft_vocabulary = 0;         // if set, the head has these rows, and d2t gives their tokens
  bool rotates_neighbours = false;  // and not the two halves of a head
  // These two are the target's, and not in its own files.
  bool borrows_embedding = false;
  bool borrows_head = false;
  // As in EAGLE: attention reads a state beside the embedding, and the pages keep those states.
  bool reads_states = false;
  bool has_midlayer = false;  // its one layer goes by that name

  bool is_gpt2() const noexcept { return family == Family::Gpt2; }
  int attention_inputs() const noexcept { return reads_states ? 2 * hidden_size : hidden_size; }
  std::string layer_prefix(int layer) const;
  std::string embedding_name() const;
};

// The first of `architectures`, or else the `model_type`.
std::string architecture_of(const JsonFile& config);
// Of a plain language model.
std::optional<Family> family_of(const JsonFile& config);
inline constexpr const char* kFamilyNames =
    "LlamaForCausalLM, Qwen2ForCausalLM, Qwen3ForCausalLM or GPT2LMHeadModel";

// Reads the keys that describe the layers. The caller accounts for the rest, with audit_keys().
DecoderConfig read_decoder_config(const JsonFile& config, Family family);
// Refuses, by name, any setting that could change the results and is not implemented.
DecoderConfig read_language_model(const Checkpoint& checkpoint);

}  // namespace draftgraph
