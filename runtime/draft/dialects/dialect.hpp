// Which trainer wrote a drafter's config.json, and so what its absent keys mean.
#pragma once

#include <optional>

#include "model/checkpoint/json_file.hpp"

namespace draftgraph {

inline constexpr const char* kLookupArchitecture = "PromptLookup";

enum class Algorithm : std::uint8_t { DSpark, DFlash, Eagle };

// A setting with no default here is required.
struct Dialect {
  Algorithm algorithm = Algorithm::Eagle;
  bool is_speculators = false;  // whose layers are described under transformer_layer_config
  std::optional<int> block_size;
  bool sample_from_anchor = false;
  std::optional<int> markov_rank;
  bool confidence_head_with_markov = true;
};

// None for a plain language model, for prompt lookup and for an unknown architecture.
std::optional<Dialect> dialect_of(const JsonFile& config);

// Whether it can be nothing else, as a plain language model can. It need not be supported.
bool is_drafter_only(const JsonFile& config);

[[noreturn]] void refuse_as_drafter(const JsonFile& config);

}  // namespace draftgraph
