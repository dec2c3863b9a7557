#include "model/layers/sharding.hpp"

#include <algorithm>

#include "core/random.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

bool heads_split(const AttentionSpec& attention, int world_size) {
  return attention.heads % world_size == 0 &&
         (attention.kv_heads % world_size == 0 || world_size % attention.kv_heads == 0);
}

LayerShard shard_layer(const LayerSpec& layer, int rank, int world_size,
                       const std::string& model_name) {
  const AttentionSpec& attention = layer.attention;
  if (!heads_split(attention, world_size)) {
    std::string counts = "1";
    for (int count = 2; count <= attention.heads; ++count) {
      if (heads_split(attention, count)) counts += concat(", ", count);
    }
    fail(ErrorCode::InvalidInput, model_name, ": ", world_size, " ranks cannot split its ",
         attention.heads, " attention heads and ", attention.kv_heads,
         " KV heads; rank counts that can: ", counts);
  }
  const int heads = attention.heads / world_size;
  return {{rank * heads, heads},
          {rank * attention.kv_heads / world_size, std::max(1, attention.kv_heads / world_size)},
          split_evenly(layer.mlp.size, 1, rank, world_size, model_name + ": an MLP")};
}

}  // namespace

Range split_evenly(int total, int unit, int rank, int world_size, const std::string& what) {
  const std::int64_t units = kernels::ceil_div(total, unit);
  if (units < world_size) {
    fail(ErrorCode::InvalidInput, what, " of ", total, " is too small to split over ", world_size,
         " ranks");
  }
  const auto start = [&](int index) {
    return std::min(total, static_cast<int>(units * index / world_size) * unit);
  };
  return {start(rank), start(rank + 1) - start(rank)};
}

DecoderShard shard_decoder(const DecoderConfig& config, int rank, int world_size,
                           const std::string& model_name) {
  DecoderShard shard;
  for (const LayerSpec& layer : config.layers)
    shard.layers.push_back(shard_layer(layer, rank, world_size, model_name));
  shard.vocabulary = split_evenly(config.vocabulary, kernels::kTokensPerDraw, rank, world_size,
                                  model_name + ": a vocabulary");
  return shard;
}

}  // namespace draftgraph
