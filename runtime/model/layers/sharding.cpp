#include "model/layers/sharding.hpp"

#include <algorithm>

#include "core/random.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

bool heads_split(const DecoderConfig& config, int world_size) {
  return config.heads % world_size == 0 &&
         (config.kv_heads % world_size == 0 || world_size % config.kv_heads == 0);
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
  if (!heads_split(config, world_size)) {
    std::string counts = "1";
    for (int count = 2; count <= config.heads; ++count) {
      if (heads_split(config, count)) counts += concat(", ", count);
    }
    fail(ErrorCode::InvalidInput, model_name, ": ", world_size, " ranks cannot split its ",
         config.heads, " attention heads and ", config.kv_heads,
         " KV heads; rank counts that can: ", counts);
  }
  const int heads = config.heads / world_size;
  return {{rank * heads, heads},
          {rank * config.kv_heads / world_size, std::max(1, config.kv_heads / world_size)},
          split_evenly(config.mlp_size, 1, rank, world_size, model_name + ": an MLP"),
          split_evenly(config.vocabulary, kernels::kTokensPerDraw, rank, world_size,
                       model_name + ": a vocabulary")};
}

}  // namespace draftgraph
