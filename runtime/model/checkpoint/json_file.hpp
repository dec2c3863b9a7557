#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "draftgraph/checkpoint.hpp"

namespace draftgraph {

inline constexpr const char* kUnsupported = "is not supported";

// In single quotes, cut short and with control characters escaped, so that it is safe to show.
std::string quote_text(const std::string& text);

struct JsonKey;

// A JSON object whose errors name its file and key. A null value counts as absent. It notes which
// keys have been read, so it and the objects in it belong to one thread.
class JsonFile {
 public:
  JsonFile(std::string name, std::string_view text);
  // Throws if the checkpoint has no such file.
  static JsonFile read(const Checkpoint& checkpoint, const std::string& file);

  const std::string& name() const noexcept { return name_; }
  std::vector<std::string> keys() const;
  bool has(const std::string& key) const;
  bool has_object(const std::string& key) const;
  // Whether it is there, and is not false, zero or empty.
  bool is_set(const std::string& key) const;
  // Whether it has the value that `json_text` spells.
  bool holds(const std::string& key, std::string_view json_text) const;
  // Calls doubt(), naming both, unless the two have one value.
  void expect_same(const std::string& key, const JsonKey& other) const;
  // Those of either whose values are not the same in both.
  std::set<std::string> differing_keys(const JsonFile& other) const;
  // With the keys of the objects around it, such as "dflash_config.block_size".
  std::string path_of(const std::string& key) const;

  // Without a fallback, the key is required.
  int integer(const std::string& key, int least, int most, std::optional<int> fallback = {}) const;
  double positive_number(const std::string& key, std::optional<double> fallback = {}) const;
  double number(const std::string& key, double least, double most, double fallback) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;
  // An absent list or object is empty, and a lone value is a list of one.
  std::vector<std::int64_t> integers(const std::string& key, std::int64_t least,
                                     std::int64_t most) const;
  std::vector<std::string> texts(const std::string& key) const;
  JsonFile object(const std::string& key) const;
  std::vector<JsonFile> objects(const std::string& key) const;

  // An object of names and numbers, or a list whose entries start with a name, numbered in order.
  std::map<std::string, std::int64_t> numbering(const std::string& key) const;

  // Counts these as read, with all that they hold.
  void ignore(std::initializer_list<const char*> keys) const;
  // At any depth.
  std::vector<JsonKey> unread() const;

  // Its text after `patch` is merged in, as RFC 7386 says. A null there removes a key's value, and
  // the key must exist.
  std::string patched(const JsonFile& patch) const;
  static std::string patch_removing(std::span<const JsonKey> keys);

  [[noreturn]] void refuse(const std::string& key, const std::string& problem) const;
  // refuse(), for a problem that reading could go on past. After tolerate_doubts() it does go on.
  void doubt(const std::string& key, const std::string& problem) const;
  void tolerate_doubts();
  std::vector<std::string> doubts() const;

 private:
  struct Document;

  JsonFile(const JsonFile& parent, const std::string& key, const nlohmann::json& object);
  void expect_removable(const JsonFile& patch) const;
  const nlohmann::json& required(const std::string& key) const;
  std::vector<const nlohmann::json*> items(const std::string& key) const;
  std::int64_t to_integer(const std::string& key, const nlohmann::json& value, std::int64_t least,
                          std::int64_t most) const;
  JsonFile to_object(const std::string& key, const nlohmann::json& value) const;
  std::string to_text(const std::string& key, const nlohmann::json& value) const;

  std::string name_;
  std::vector<std::string> path_;  // the keys of the objects around it
  std::shared_ptr<Document> document_;
  const nlohmann::json* object_;
};

struct JsonKey {
  JsonFile place;
  std::string name;

  bool exists() const { return place.has(name); }
  std::string path() const { return place.path_of(name); }
  [[noreturn]] void refuse(const std::string& problem) const { place.refuse(name, problem); }
  void doubt(const std::string& problem) const { place.doubt(name, problem); }
};

}  // namespace draftgraph
