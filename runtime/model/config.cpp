#include "model/config.hpp"

#include <algorithm>

#include "model/checkpoint/key_audit.hpp"

namespace draftgraph {

std::string architecture_of(const JsonFile& config) {
  const std::vector<std::string> named = config.texts("architectures");
  if (!named.empty()) return named.front();
  if (!config.has("model_type")) config.refuse("architectures", "is missing");
  return config.text("model_type");
}

const Family* family_named(const std::string& name) {
  const auto found = std::ranges::find_if(families::all(), [&](const Family& family) {
    return std::ranges::count(family.model_types, name) > 0 ||
           std::ranges::count(family.architectures, name) > 0;
  });
  return found == families::all().end() ? nullptr : &*found;
}

const Family* family_of(const JsonFile& config) {
  const std::string name = architecture_of(config);
  const Family* family = family_named(name);
  // The first EAGLE-3 drafters call themselves Llamas.
  if (family == nullptr || config.has("draft_vocab_size")) return nullptr;
  // transformers goes by model_type, so it would run another model.
  const std::string type = config.text("model_type", name);
  if (family_named(type) != family)
    config.refuse("model_type", concat("is '", type, "', which does not go with ", name));
  return family;
}

std::string family_names() {
  std::string names;
  for (const Family& family : families::all()) {
    if (!names.empty()) names += &family == &families::all().back() ? " or " : ", ";
    names += family.architectures.front();
  }
  return names;
}

DecoderConfig read_language_model(const Checkpoint& checkpoint) {
  const JsonFile file = read_config(checkpoint);
  const Family* family = family_of(file);
  if (family == nullptr) {
    file.refuse("architectures",
                concat("is ", architecture_of(file), ", but a target must be ", family_names()));
  }
  if (checkpoint.has_tensor("fc.weight")) {
    fail(ErrorCode::InvalidInput, checkpoint.name(),
         " has a tensor 'fc.weight', as a drafter of EAGLE 1 or 2 does, which ", kUnsupported);
  }
  DecoderConfig config = family->read(file);
  config.factoring = Factoring::read(file, config.layer_count());
  config.warnings = audit_keys(file);
  // A model that was saved without its head, as GPT-2 was, has no prefix.
  const std::string prefix = config.names.model;
  const std::string bare = config.embedding_name();
  if (checkpoint.has_tensor(prefix + bare) || !checkpoint.has_tensor(bare))
    config.tensor_prefix = prefix;
  return config;
}

}  // namespace draftgraph
