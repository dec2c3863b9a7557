#include "draft/config/find_dialect.hpp"

#include <algorithm>
#include <array>

#include "draftgraph/internal/fail.hpp"
#include "model/config.hpp"

namespace draftgraph {
namespace {

// Leaves out the names that a plain language model has too.
std::string names_of(const Trainer& trainer) {
  std::string names;
  for (const auto& [name, dialect] : trainer.dialects) {
    if (dialect.required_key == nullptr) names += (names.empty() ? "" : ", ") + name;
  }
  return names;
}

}  // namespace

std::optional<Dialect> dialect_of(const JsonFile& config) {
  for (const Trainer& trainer : dialects::all()) {
    if (trainer.type_key == nullptr || !config.has(trainer.type_key)) continue;
    const std::string type = config.text(trainer.type_key);
    if (trainer.dialects.contains(type)) return trainer.dialects.at(type);
    config.refuse(trainer.type_key,
                  concat("is ", quote_text(type), ", but must be one of ", names_of(trainer)));
  }
  const std::string name = architecture_of(config);
  for (const Trainer& trainer : dialects::all()) {
    if (trainer.type_key != nullptr || !trainer.dialects.contains(name)) continue;
    const Dialect& dialect = trainer.dialects.at(name);
    if (dialect.required_key == nullptr || config.has(dialect.required_key)) return dialect;
  }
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
  std::string names;
  for (const Trainer& trainer : dialects::all()) {
    if (trainer.type_key == nullptr) names += names_of(trainer) + ", ";
  }
  config.refuse("architectures", concat("is ", architecture_of(config), ", but a drafter must be ",
                                        names, family_names()));
}

}  // namespace draftgraph
