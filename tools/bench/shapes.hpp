// The models that the benchmarks stand in for, as sizes alone.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "draftgraph/checkpoint.hpp"

namespace draftgraph::bench {

// A target, and the DSpark drafter made for it if there is one. The two have the same layers.
struct ModelShape {
  std::string name;
  int hidden = 0;
  int mlp = 0;
  int layers = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int vocabulary = 0;
  bool normed_heads = true;
  bool tied_embeddings = true;
  std::vector<int> taps;  // none without a drafter
  int draft_layers = 0;
  int drafts = 0;
  int markov_rank = 0;
};

// qwen3-4b, qwen3-8b or llama-3.2-1b; or, small enough for the CPU model, tiny-qwen3 or tiny-llama.
const ModelShape& find_shape(const std::string& name);

// With random weights. A target always reads as a Qwen3, whatever `normed_heads` says.
std::shared_ptr<Checkpoint> random_target(const ModelShape& shape);
std::shared_ptr<Checkpoint> random_drafter(const ModelShape& shape);

}  // namespace draftgraph::bench
