#include "draft/config/conventions.hpp"

#include "draft/config/drafter_config.hpp"

namespace draftgraph {

std::vector<Flip> list_flips(const Settings& settings, const DrafterConfig& config) {
  std::vector<Flip> flips;
  const auto add = [&](Settings::Names names, bool value) {
    Flip& flip = flips.emplace_back();
    for (const JsonKey& key : settings.copies(names))
      flip[key.path()] = !key.place.flag(key.name, false);
    if (flip.empty()) flip[*names.begin()] = !value;
  };
  if (config.method == Method::Block) {
    add({"sample_from_anchor", "dspark_bonus_anchor"}, config.block.first_row == 0);
    add(kCausalKeys, config.block.is_causal);
  } else {
    add({"norm_before_residual"}, config.norms_before_residual);
  }
  add(kNeoxKeys, !config.decoder.layers.front().attention.rotates_neighbours);
  if (!config.decoder.borrows_embedding) add({"has_embed_tokens"}, true);
  return flips;
}

}  // namespace draftgraph
