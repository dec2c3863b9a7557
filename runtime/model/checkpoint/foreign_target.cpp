#include "model/checkpoint/foreign_target.hpp"

#include <algorithm>

#include "common/limits.hpp"
#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/json_file.hpp"
#include "model/checkpoint/settings.hpp"

namespace draftgraph {
namespace {

// A multimodal model keeps its language model's settings in an object of their own.
JsonFile text_config(JsonFile config) {
  for (const char* key : {"thinker_config", "text_config", "llm_config", "language_config"}) {
    if (config.has(key)) config = config.object(key);
  }
  return config;
}

bool is_tied(const Checkpoint& target) {
  constexpr const char* kKey = "tie_word_embeddings";
  const JsonFile whole = JsonFile::read(target, "config.json");
  const JsonFile text = text_config(whole);
  if (const Settings both({whole, text}); both.has({kKey})) return both.flag({kKey}, false);
  const std::vector<std::string> named = text.texts("architectures");
  const std::string type = text.text("model_type", "");
  return type == "gpt2" || type.starts_with("gemma") || type.starts_with("cohere") ||
         std::ranges::count(named, "GPT2LMHeadModel") > 0;
}

std::optional<std::string> find_by_name(const Checkpoint& target, TokenTable table) {
  using Modules = std::vector<const char*>;
  const Modules modules =
      table == TokenTable::Head
          ? Modules{"lm_head", "head"}
          : Modules{"model.embed_tokens", "embed_tokens", "transformer.wte", "wte", "embed",
                    "backbone.embeddings"};
  for (const char* module : modules) {
    for (const char* prefix :
         {"", "model.language_model.", "language_model.", "model.text_model.", "thinker."}) {
      std::string name = concat(prefix, module, ".weight");
      if (target.has_tensor(name)) return name;
    }
  }
  return {};
}

}  // namespace

TargetSizes TargetSizes::of(const Checkpoint* target) {
  if (target == nullptr) return {};
  const JsonFile file = text_config(JsonFile::read(*target, "config.json"));
  const auto size = [&](const char* key, const char* older_key, int most) {
    return file.integer(key, 1, most, file.integer(older_key, 1, most, 0));
  };
  return {size("hidden_size", "n_embd", kMaxHiddenSize),
          file.integer("vocab_size", 1, kMaxVocabulary),
          size("num_hidden_layers", "n_layer", kMaxLayers)};
}

std::string find_target_table(const Checkpoint& target, TokenTable table) {
  using enum TokenTable;
  const std::optional<std::string> other = find_by_name(target, table == Head ? Embedding : Head);
  std::optional<std::string> name = find_by_name(target, table);
  if (!name && is_tied(target)) name = other;
  if (!name) {
    fail(ErrorCode::InvalidInput, target.name(), " has no tensor '",
         table == Head ? "lm_head" : "model.embed_tokens",
         ".weight', nor one of another usual name, and the drafter uses it",
         other ? concat("; '", *other, "' stands in only if tie_word_embeddings is true") : "");
  }
  // Without its scale or bias the matrix would give other numbers.
  const std::string module = name->substr(0, name->rfind('.') + 1);
  for (const std::string& tensor : target.tensor_names()) {
    const bool is_factor = tensor == module + "left" || tensor == module + "right";
    if (!tensor.starts_with(module) || tensor == *name || is_factor) continue;
    fail(ErrorCode::InvalidInput, target.name(), ": the drafter uses '", *name, "', but ",
         quote_text(tensor), " beside it ", kUnsupported);
  }
  return *name;
}

void expect_same_tokens(const Checkpoint& drafter, const Checkpoint& target) {
  const std::string file = "tokenizer.json";
  const std::optional<std::string> drafters = drafter.read_text(file);
  const std::optional<std::string> targets = drafters ? target.read_text(file) : std::nullopt;
  if (!drafters || !targets || *drafters == *targets) return;
  const auto ids_in = [&](const Checkpoint& model, const std::string& text) {
    return JsonFile(model.name() + "/" + file, text).object("model").numbering("vocab");
  };
  const auto theirs = ids_in(drafter, *drafters);
  for (const auto& [token, id] : ids_in(target, *targets)) {
    const auto found = theirs.find(token);
    if (found == theirs.end() || found->second == id) continue;
    fail(ErrorCode::InvalidInput, "the drafter ", drafter.name(),
         " has another tokenizer than its target: ", quote_text(token), " is token ", found->second,
         " there, and not ", id);
  }
}

}  // namespace draftgraph
