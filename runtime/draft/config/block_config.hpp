// The settings that DFlash and DSpark add to those of their layers.
#pragma once

#include "draft/config/find_dialect.hpp"
#include "model/checkpoint/settings.hpp"
#include "model/config.hpp"

namespace draftgraph {

enum class MarkovKind : std::uint8_t { Plain, Gated, Recurrent };

struct BlockConfig {
  int size = 0;       // in rows
  int first_row = 0;  // that makes a draft: 1 where the anchor's own row makes none
  bool is_causal = false;
  int mask_token = 0;
  int markov_rank = 0;
  MarkovKind markov_kind = MarkovKind::Plain;
  bool has_confidence = false;
  bool confidence_reads_markov = false;
};

// `advised_drafts` is what the config advises for a round, or zero.
BlockConfig read_block_config(const Checkpoint& checkpoint, const Settings& settings,
                              const Dialect& dialect, const DecoderConfig& decoder,
                              int advised_drafts);

}  // namespace draftgraph
