// Reads any drafter's config.json.
#pragma once

#include "draft/config/block_config.hpp"
#include "draft/config/conventions.hpp"
#include "draftgraph/drafter.hpp"

namespace draftgraph {

enum class Method : std::uint8_t { Block, Eagle, LanguageModel, Lookup };

struct DrafterConfig {
  Method method = Method::Lookup;
  DrafterSpec spec;
  DecoderConfig decoder;
  int rows = 0;            // the positions that a draft writes, from the anchor on
  bool is_greedy = false;  // at every temperature
  // Whether the target's matrices may stand in for its own.
  bool takes_embedding = false;
  bool takes_head = false;
  BlockConfig block;
  bool norms_before_residual = false;  // EAGLE's
  std::vector<Flip> flips;             // the other ways in which its files could be meant
};

// Of the options, it reads `target`, `taps` and `draft_tokens`. Throws, with the numbers that
// differ, if the drafter was made for another target.
DrafterConfig read_drafter_config(const Checkpoint& checkpoint, const DrafterOptions& options);
// The same, only to describe it. So taps that depend on a missing target are left out.
DrafterConfig outline_drafter(const Checkpoint& checkpoint, const DrafterOptions& options);

}  // namespace draftgraph
