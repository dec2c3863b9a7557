#pragma once

#include <string>
#include <vector>

#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/factoring.hpp"
#include "model/layers/layer_spec.hpp"

namespace draftgraph {

// What a checkpoint calls its modules. The defaults are Llama's.
struct TensorNames {
  const char* model = "model.";  // before all but the head, in a model that was saved with one
  const char* embedding = "embed_tokens";
  const char* positions = nullptr;  // learned ones, if it has them
  const char* final_norm = "norm";
  const char* layers = "layers.";
  const char* first_layer = nullptr;  // if that is not numbered
  const char* layer_count_key = "num_hidden_layers";

  // Within a layer.
  const char* attention_norm = "input_layernorm";
  const char* query = "self_attn.q_proj";
  const char* key = "self_attn.k_proj";  // if null, `query` holds Q, K and V in that order
  const char* value = "self_attn.v_proj";
  const char* query_norm = "self_attn.q_norm";
  const char* key_norm = "self_attn.k_norm";
  const char* attention_out = "self_attn.o_proj";
  const char* mlp_norm = "post_attention_layernorm";
  const char* gate = "mlp.gate_proj";  // only with SwiGLU
  const char* up = "mlp.up_proj";
  const char* down = "mlp.down_proj";
  bool is_transposed = false;  // a layer's matrices are stored as [in, out]
};

struct DecoderConfig {
  int hidden_size = 0;
  int vocabulary = 0;
  int max_positions = 0;
  std::vector<LayerSpec> layers;
  NormSpec final_norm;
  bool tied_embeddings = false;
  TensorNames names;
  std::string tensor_prefix;  // that this checkpoint has
  Factoring factoring;
  std::vector<std::string> warnings;

  // The rest is for drafters.
  int draft_vocabulary = 0;  // if set, the head has these rows, and d2t gives their tokens
  // These two are the target's, and not in its own files.
  bool borrows_embedding = false;
  bool borrows_head = false;
  bool keeps_states = false;  // as in EAGLE, the pages hold a hidden state for each position

  int layer_count() const noexcept { return static_cast<int>(layers.size()); }
  std::string layer_prefix(int layer) const {
    if (layer == 0 && names.first_layer != nullptr) return tensor_prefix + names.first_layer;
    return concat(tensor_prefix, names.layers, layer, ".");
  }
  std::string embedding_name() const { return concat(tensor_prefix, names.embedding, ".weight"); }
};

}  // namespace draftgraph
