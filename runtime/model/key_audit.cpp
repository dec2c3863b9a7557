#include "model/key_audit.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "draftgraph/internal/fail.hpp"
#include "model/factoring.hpp"
#include "model/known_keys.hpp"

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
bool is_bookkeeping(std::string key) {
  if (key.starts_with('_') || key.ends_with("_token_id")) return true;
  for (char& letter : key) {
    const auto code = static_cast<unsigned char>(letter);
    letter = std::isalnum(code) != 0 ? static_cast<char>(std::tolower(code)) : ' ';
  }
  bool keeps_books = false;
  std::istringstream words(key);
  for (std::string word; words >> word;) {
    if (is_among(word, kTrainingOnlyWords)) return true;
    keeps_books |= is_among(word, kBookkeepingWords);
  }
  const auto is_in_key = [&](std::string_view stem) { return key.find(stem) != std::string::npos; };
  return keeps_books && std::ranges::none_of(kForwardPassStems, is_in_key);
}

}  // namespace

JsonFile read_config(const Checkpoint& checkpoint) {
  JsonFile config = JsonFile::read(checkpoint, "config.json");
  if (config.has(kFactoringKey)) config.tolerate_doubts();
  return config;
}

std::vector<std::string> audit_keys(const JsonFile& config) {
  std::vector<std::string> unknown;
  for (const JsonKey& key : config.unread()) {
    if (const Neutral* neutral = find_in(kUnsupportedFeatures, key.name)) {
      if (is_neutral(key, *neutral)) continue;
      key.doubt(neutral->value.empty() ? kUnsupported
                                       : concat(kUnsupported, ": it must be ", neutral->value));
    } else if (!is_among(key.name, kInertKeys) && find_in(kGenerationKeys, key.name) == nullptr &&
               !is_bookkeeping(key.name)) {
      unknown.push_back(key.path());
    }
  }
  if (unknown.empty()) return config.doubts();
  constexpr std::size_t kMostNamed = 12;
  std::string others;
  for (std::size_t i = 1; i < std::min(unknown.size(), kMostNamed); ++i)
    others += (i == 1 ? ", nor " : ", ") + quote_text(unknown[i]);
  config.doubt(unknown.front(),
               concat("is not known", others, unknown.size() > kMostNamed ? " and more" : "",
                      ". Such a key may change what the model computes. If it does not, remove it, "
                      "or set it to null in a config override"));
  return config.doubts();
}

std::vector<std::string> unapplied_generation_keys(const JsonFile& config) {
  std::vector<std::string> names;
  for (const Neutral& neutral : kGenerationKeys) {
    const JsonKey key{config, std::string(neutral.key)};
    if (key.exists() && !is_neutral(key, neutral)) names.push_back(key.name);
  }
  return names;
}

}  // namespace draftgraph
