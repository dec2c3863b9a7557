// Which trainer wrote a drafter's config.json, and so what its keys mean, and what absent ones do.
//
// Each .cpp file in this folder is a trainer. NAME.cpp defines `Trainer NAME()` in
// draftgraph::dialects, and the build finds it.
#pragma once

#include <map>
#include <optional>

#include "model/checkpoint/settings.hpp"

namespace draftgraph {

enum class Algorithm : std::uint8_t { DSpark, DFlash, Eagle };

// A setting with no default here is required.
struct Dialect {
  Algorithm algorithm = Algorithm::Eagle;
  std::optional<int> block_size;
  bool sample_from_anchor = false;
  std::optional<int> markov_rank;
  bool confidence_head_with_markov = true;
  const char* layers_key = nullptr;  // of the object that describes the layers, if they are in one
  int draft_vocabulary = 0;          // with a d2t; 0 is the whole vocabulary
  bool counts_tap_inputs = false;    // its lists of taps always name layers by their inputs
  const char* required_key = nullptr;  // without which its name is a plain language model's
  // Deals with what else this trainer means by a block's settings. `causal` may not exist.
  void (*check_block)(const Settings& settings, const JsonKey& causal) = nullptr;
};

struct Trainer {
  std::map<std::string, Dialect> dialects;  // by architecture
  const char* type_key = nullptr;           // or by this key, which then comes first
};

namespace dialects {

const std::vector<Trainer>& all();

}  // namespace dialects
}  // namespace draftgraph
