#include "bench/shapes.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/random_values.hpp"
#include "compress/compression.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::bench {
namespace {

// clang-format off
const std::vector<ModelShape> kShapes{
  //               hidden  mlp layers heads kv size vocabulary normed tied  taps  layers drafts rank
  {"qwen3-4b",     2560,  9728, 36,   32,   8, 128, 151936,    true,  true,  {1, 9, 17, 25, 33}, 5, 7, 256},
  {"qwen3-8b",     4096, 12288, 36,   32,   8, 128, 151936,    true,  false, {1, 9, 17, 25, 33}, 5, 7, 256},
  {"llama-3.2-1b", 2048,  8192, 16,   32,   8,  64, 128256,    false, true},
  {"tiny-qwen3",     64,   128,  3,    4,   2,  16,    512,    true,  true,  {0, 1},             2, 7,  16},
  {"tiny-llama",     64,   128,  2,    4,   2,  16,    512,    false, true},
};
// clang-format on

nlohmann::json decoder_config(const ModelShape& shape, const char* architecture, int layers) {
  return {{"architectures", {architecture}},    {"hidden_size", shape.hidden},
          {"intermediate_size", shape.mlp},     {"num_hidden_layers", layers},
          {"num_attention_heads", shape.heads}, {"num_key_value_heads", shape.kv_heads},
          {"head_dim", shape.head_size},        {"vocab_size", shape.vocabulary},
          {"max_position_embeddings", 40'960},  {"rope_theta", 1e6}};
}

}  // namespace

ModelShape find_shape(const std::string& name, const std::string& drafter) {
  const auto found = std::ranges::find(kShapes, name, &ModelShape::name);
  if (found == kShapes.end()) fail(ErrorCode::InvalidInput, "there is no shape '", name, "'");
  ModelShape shape = *found;
  shape.method = drafter.substr(0, drafter.find('-'));
  if (shape.method == "dflash") {  // as z-lab/Qwen3-4B-DFlash-b16
    shape.drafts = 15;
    shape.markov_rank = 0;
  } else if (shape.method == "eagle3") {  // as AngelSlim/Qwen3-4B_eagle3
    shape.taps = {1, shape.layers / 2 - 1, shape.layers - 4};
    shape.draft_layers = 1;
    shape.drafts = 4;
    shape.markov_rank = 0;
    shape.draft_vocabulary = std::min(32'000, shape.vocabulary / 4);
  } else if (shape.method != "dspark") {
    fail(ErrorCode::InvalidInput, "there is no drafter '", drafter, "'");
  }
  if (drafter.ends_with("-shortlist")) {  // as `draftgraph compress` makes it by default
    shape.head_rank = shape.hidden / 8;
    shape.shortlist =
        usual_shortlist(shape.draft_vocabulary > 0 ? shape.draft_vocabulary : shape.vocabulary);
  }
  return shape;
}

std::shared_ptr<Checkpoint> random_target(const ModelShape& shape) {
  nlohmann::json config = decoder_config(
      shape, shape.normed_heads ? "Qwen3ForCausalLM" : "LlamaForCausalLM", shape.layers);
  config["tie_word_embeddings"] = shape.tied_embeddings;
  return make_random_checkpoint(config.dump());
}

std::shared_ptr<Checkpoint> random_drafter(const ModelShape& shape) {
  if (shape.taps.empty()) fail(ErrorCode::InvalidInput, shape.name, " has no drafter");
  nlohmann::json config = decoder_config(shape, "Qwen3DSparkModel", shape.draft_layers);
  config.update({{"num_target_layers", shape.layers},
                 {"target_layer_ids", shape.taps},
                 {"mask_token_id", 0}});
  if (shape.method == "dspark") {
    config.update({{"block_size", shape.drafts},
                   {"markov_rank", shape.markov_rank},
                   {"enable_confidence_head", true}});
  } else if (shape.method == "dflash") {
    config.update({{"architectures", {"DFlashDraftModel"}}, {"block_size", shape.drafts + 1}});
  } else {
    config.update({{"architectures", {"LlamaForCausalLMEagle3"}},
                   {"draft_vocab_size", shape.draft_vocabulary}});
  }
  if (shape.head_rank > 0) {
    config[kFactoringKey] = {{"format_version", kFactoringVersion},
                             {"ranks", {{kHeadKey, shape.head_rank}}},
                             {"shortlist", shape.shortlist}};
  }
  return make_random_checkpoint(config.dump());
}

}  // namespace draftgraph::bench
