#include "draft/dialects/dialect.hpp"

#include <algorithm>
#include <array>

#include "draftgraph/internal/fail.hpp"
#include "model/config.hpp"

namespace draftgraph {
namespace {

using enum Algorithm;
using Dialects = std::map<std::string, Dialect>;

// By speculators_model_type. Its files from before sample_from_anchor all have DFlash's rows,
// although its DSpark class now has the other default.
const Dialects kSpeculators{
    {"dspark", {.algorithm = DSpark, .is_speculators = true, .block_size = 8, .markov_rank = 256}},
    {"dflash", {.algorithm = DFlash, .is_speculators = true, .block_size = 8}},
    {"eagle3", {.algorithm = Eagle, .is_speculators = true}}};

const Dialects kArchitectures{
    {"Qwen3DSparkModel", {.algorithm = DSpark, .sample_from_anchor = true}},  // DeepSpec
    {"DSparkDraftModel",                                                      // SpecForge
     {.algorithm = DSpark,
      .sample_from_anchor = true,
      .markov_rank = 0,
      .confidence_head_with_markov = false}},
    {"DFlashDraftModel", {.algorithm = DFlash, .block_size = 16}},  // z-lab
    {"LlamaForCausalLMEagle3", {.algorithm = Eagle}},
    {"Eagle3LlamaForCausalLM", {.algorithm = Eagle}},
    {"Qwen3Eagle3Model", {.algorithm = Eagle}}};

std::string names_of(const Dialects& dialects) {
  std::string names;
  for (const auto& [name, dialect] : dialects) names += (names.empty() ? "" : ", ") + name;
  return names;
}

}  // namespace

std::optional<Dialect> dialect_of(const JsonFile& config) {
  constexpr const char* kType = "speculators_model_type";
  if (config.has(kType)) {
    const std::string type = config.text(kType);
    if (kSpeculators.contains(type)) return kSpeculators.at(type);
    config.refuse(kType,
                  concat("is ", quote_text(type), ", but must be one of ", names_of(kSpeculators)));
  }
  const std::string name = architecture_of(config);
  if (kArchitectures.contains(name)) return kArchitectures.at(name);
  // The first EAGLE-3 drafters call themselves Llamas.
  if (name == "LlamaForCausalLM" && config.has("draft_vocab_size")) return Dialect{Eagle};
  return {};
}

bool is_drafter_only(const JsonFile& config) {
  constexpr std::array kKeys{"speculators_model_type", "draft_vocab_size", "dflash_config",
                             "eagle_config",           "target_layer_ids", "medusa_num_heads"};
  if (std::ranges::any_of(kKeys, [&](const char* key) { return config.has(key); })) return true;
  constexpr std::array kWords{"Draft", "Speculator", "DSpark", "DFlash",
                              "Eagle", "EAGLE",      "Medusa", kLookupArchitecture};
  const std::string name = architecture_of(config);
  return std::ranges::any_of(
      kWords, [&](const char* word) { return name.find(word) != std::string::npos; });
}

void refuse_as_drafter(const JsonFile& config) {
  config.refuse("architectures", concat("is ", architecture_of(config), ", but a drafter must be ",
                                        names_of(kArchitectures), ", ", kFamilyNames));
}

}  // namespace draftgraph
