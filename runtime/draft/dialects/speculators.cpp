// speculators, vLLM's trainer.
#include "draft/dialects/dialect.hpp"

namespace draftgraph::dialects {
namespace {

void check_block(const Settings& settings, const JsonKey& causal) {
  if (causal.place.flag(causal.name, false))
    causal.doubt("is true, but speculators trains full layers to see both ways");
  // It copies this from the target, and then rotates whole heads.
  for (const JsonFile& place : settings.places()) {
    for (const JsonFile& holder :
         {place, place.object("rope_parameters"), place.object("rope_scaling")}) {
      holder.ignore({"partial_rotary_factor"});
    }
  }
}

// Its files from before sample_from_anchor all have DFlash's rows, although its DSpark class now
// has the other default.
Dialect dialect_for(Algorithm algorithm) {
  return {.algorithm = algorithm,
          .block_size = 8,
          .markov_rank = 256,
          .layers_key = "transformer_layer_config",
          .draft_vocabulary = 32'000,
          .counts_tap_inputs = true,
          .check_block = check_block};
}

}  // namespace

Trainer speculators() {
  return {{{"dspark", dialect_for(Algorithm::DSpark)},
           {"dflash", dialect_for(Algorithm::DFlash)},
           {"eagle3", dialect_for(Algorithm::Eagle)}},
          "speculators_model_type"};
}

}  // namespace draftgraph::dialects
