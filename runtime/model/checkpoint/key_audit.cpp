#include "model/checkpoint/key_audit.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/factoring.hpp"
#include "model/checkpoint/known_keys.hpp"

namespace draftgraph {
namespace {

bool is_among(std::string_view name, std::span<const std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

const Neutral* find_in(std::span<const Neutral> table, std::string_view key) {
  const auto found = std::ranges::find(table, key, &Neutral::key);
  return found == table.end() ? nullptr : &*found;
}

bool is_neutral(const JsonKey& key, const Neutral& neutral) {
  return neutral.value.empty() ? !key.place.is_set(key.name)
                               : key.place.holds(key.name, neutral.value);
}

// Exporters keep inventing such keys, so they are told by their words.
bool is_bookkeeping(const JsonKey& key) {
  if (key.name.starts_with('_')) return true;
  std::string text = key.name;
  for (char& letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    letter = std::isalnum(code) != 0 ? static_cast<char>(std::tolower(code)) : ' ';
  }
  bool keeps_books = key.name.ends_with("_token_id");
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (is_among(word, kTrainingOnlyWords)) return true;
    keeps_books |= is_among(word, kBookkeepingWords);
  }
  // Only a whole model's config has such keys. In any other object, a key announces a variant.
  const std::string place = key.place.path_of("");
  if (!keeps_books || (!place.empty() && place != "transformer_layer_config.")) return false;
  const auto is_in_key = [&](std::string_view stem) {
    return text.find(stem) != std::string::npos;
  };
  const bool is_switch = key.place.holds(key.name, "true") || key.place.holds(key.name, "false");
  return !is_switch && std::ranges::none_of(kForwardPassStems, is_in_key);
}

void warn_of_telling_keys(const JsonKey& record, std::vector<std::string>& warnings) {
  if (!record.place.has_object(record.name)) return;
  const JsonFile inner = record.place.object(record.name);
  for (const std::string& name : inner.keys()) {
    if (is_among(name, kTellingKeys) && inner.has(name)) {
      warnings.push_back(concat(inner.name(), ": '", name,
                                "' is not read there; if it holds for this model, the top level "
                                "of the config must have it"));
    }
    warn_of_telling_keys({inner, name}, warnings);
  }
}

void doubt_unknown(const JsonFile& config, std::span<const JsonKey> keys) {
  constexpr std::size_t kMostNamed = 12;
  const std::span named = keys.first(std::min(keys.size(), kMostNamed));
  std::string others;
  for (const JsonKey& key : named.subspan(1))
    others += (others.empty() ? ", nor " : ", ") + quote_text(key.path());
  config.doubt(keys.front().path(),
               concat("is not known", others, keys.size() > kMostNamed ? " and more" : "",
                      ". Such a key may change what the model computes. If it does not, remove it, "
                      "or give the config override ",
                      JsonFile::patch_removing(named)));
}

}  // namespace

bool is_for_generation(std::string_view key) {
  return is_among(key, kPenaltyKeys) || find_in(kUnsupportedGeneration, key) != nullptr ||
         find_in(kUnsupportedSampling, key) != nullptr;
}

JsonFile read_config(const Checkpoint& checkpoint) {
  JsonFile config = JsonFile::read(checkpoint, "config.json");
  if (config.has(kFactoringKey)) config.tolerate_doubts();
  return config;
}

std::vector<std::string> audit_keys(const JsonFile& config) {
  std::vector<std::string> warnings;
  std::vector<JsonKey> unknown;
  for (const JsonKey& key : config.unread()) {
    if (const Neutral* neutral = find_in(kUnsupportedFeatures, key.name)) {
      if (is_neutral(key, *neutral)) continue;
      key.doubt(neutral->value.empty() ? kUnsupported
                                       : concat(kUnsupported, ": it must be ", neutral->value));
    } else if (is_bookkeeping(key)) {
      warn_of_telling_keys(key, warnings);
    } else if (!is_among(key.name, kInertKeys) && !is_for_generation(key.name)) {
      unknown.push_back(key);
    }
  }
  if (!unknown.empty()) doubt_unknown(config, unknown);
  std::ranges::copy(config.doubts(), std::back_inserter(warnings));
  return warnings;
}

std::vector<std::string> keys_in_effect(const JsonFile& config, std::span<const Neutral> table) {
  std::vector<std::string> names;
  for (const Neutral& neutral : table) {
    const JsonKey key{config, std::string(neutral.key)};
    if (key.exists() && !is_neutral(key, neutral)) names.push_back(key.name);
  }
  return names;
}

}  // namespace draftgraph
