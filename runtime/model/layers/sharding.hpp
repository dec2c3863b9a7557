#pragma once

#include <string>

#include "model/layers/decoder_config.hpp"

namespace draftgraph {

struct Range {
  int first = 0;
  int count = 0;

  Range times(int factor) const noexcept { return {first * factor, count * factor}; }
  bool operator==(const Range&) const = default;
};

// A rank's part of `total`, as even as can be with every part starting at a multiple of `unit`.
// `what` names the total in the error for one that is too small to go round.
Range split_evenly(int total, int unit, int rank, int world_size, const std::string& what);

// A rank's part of a layer. With fewer KV heads than ranks, neighbours hold the same one.
struct LayerShard {
  Range heads;
  Range kv_heads;
  Range mlp;
};

struct DecoderShard {
  std::vector<LayerShard> layers;
  Range vocabulary;
};

DecoderShard shard_decoder(const DecoderConfig& config, int rank, int world_size,
                           const std::string& model_name);

}  // namespace draftgraph
