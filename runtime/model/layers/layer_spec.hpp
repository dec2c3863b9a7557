// What one decoder layer computes. A family's file fills these in, and the loader and the decoder
// go by nothing else.
#pragma once

#include <string>

#include "model/layers/rope.hpp"
#include "rows/mask.hpp"

namespace draftgraph {

struct NormSpec {
  enum class Kind : std::uint8_t { RmsNorm, LayerNorm };

  Kind kind = Kind::RmsNorm;
  float epsilon = 0;
};

struct AttentionSpec {
  int inputs = 0;  // the hidden size, unless something is read beside it
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  kernels::Mask mask;
  Rope rope;
  bool rotates_neighbours = false;  // and not the two halves of a head
  bool norms_heads = false;         // Q and K pass through an RMSNorm
  bool has_qkv_bias = false;
  bool has_output_bias = false;

  bool operator==(const AttentionSpec&) const = default;
};

struct MlpSpec {
  enum class Activation : std::uint8_t { SwiGlu, Gelu };

  int size = 0;
  Activation activation = Activation::SwiGlu;
  bool has_bias = false;
};

struct LayerSpec {
  NormSpec norm;  // before attention, and before the MLP
  AttentionSpec attention;
  MlpSpec mlp;
};

}  // namespace draftgraph
