// What a drafter needs of its target, which a server runs and so may be of any architecture.
#pragma once

#include <string>

#include "draftgraph/checkpoint.hpp"

namespace draftgraph {

// Zero is unknown.
struct TargetSizes {
  int hidden = 0;
  int vocabulary = 0;
  int layers = 0;

  // `target` may be null.
  static TargetSizes of(const Checkpoint* target);
};

enum class TokenTable : std::uint8_t { Embedding, Head };

// The tensor that holds it. One table stands in for the other only in a tied target.
std::string find_target_table(const Checkpoint& target, TokenTable table);

// Throws if both have a tokenizer.json and a token has another id in the drafter's. Added tokens
// may differ, as between a base model and its tuned one.
void expect_same_tokens(const Checkpoint& drafter, const Checkpoint& target);

}  // namespace draftgraph
