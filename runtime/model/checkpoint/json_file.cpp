#include "model/checkpoint/json_file.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

using nlohmann::json;

std::string brief(const json& value) {
  constexpr std::size_t kLongest = 60;
  const std::string text = value.dump(-1, ' ', true, json::error_handler_t::replace);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

// Checks a text before any of it is built, since each level of nesting takes far more memory than
// the one byte that opens it. It also finds a key that is given twice, which would be ambiguous.
class Outline final : public nlohmann::json_sax<json> {
 public:
  explicit Outline(const std::string& name) : name_(name) {}

  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(std::string& key) override {
    if (keys_.back().insert(key).second) return true;
    fail(ErrorCode::InvalidInput, name_, ": the key ", brief(key), " is given twice");
  }
  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(std::int64_t /*value*/) override { return count(); }
  bool number_unsigned(std::uint64_t /*value*/) override { return count(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return count(); }
  bool string(std::string& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const json::exception& error) override {
    constexpr std::size_t kLongest = 300;
    fail(ErrorCode::InvalidInput, name_, " is not valid JSON in UTF-8, or is truncated: ",
         std::string_view(error.what()).substr(0, kLongest));
  }

 private:
  static constexpr std::size_t kMaxDepth = 64;
  static constexpr int kMaxValues = 1 << 22;

  bool enter() {
    keys_.emplace_back();
    if (keys_.size() <= kMaxDepth) return count();
    fail(ErrorCode::InvalidInput, name_, " is nested more than ", kMaxDepth, " deep");
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }
  bool count() {
    if (++values_ <= kMaxValues) return true;
    fail(ErrorCode::InvalidInput, name_, " has more than ", kMaxValues, " values");
  }

  const std::string& name_;
  std::vector<std::set<std::string>> keys_;  // of each open level
  int values_ = 0;
};

}  // namespace

std::string quote_text(const std::string& text) {
  std::string quoted = brief(text);
  quoted.front() = '\'';
  if (quoted.back() == '"') quoted.pop_back();
  return quoted + '\'';
}

struct JsonFile::Document {
  json root;
  std::set<const json*> read;
  std::set<const json*> ignored;
  bool tolerates_doubts = false;
  std::set<std::string> doubts;
};

JsonFile::JsonFile(std::string name, std::string_view text) : name_(std::move(name)) {
  Outline outline(name_);
  json::sax_parse(text, &outline);
  document_ = std::make_shared<Document>(Document{json::parse(text)});
  object_ = &document_->root;
  if (!object_->is_object()) fail(ErrorCode::InvalidInput, name_, " is not a JSON object");
}

JsonFile::JsonFile(const JsonFile& parent, const std::string& key, const json& object)
    : name_(concat(parent.name_, ", under ", quote_text(key))),
      path_(parent.path_),
      document_(parent.document_),
      object_(&object) {
  path_.push_back(key);
}

JsonFile JsonFile::read(const Checkpoint& checkpoint, const std::string& file) {
  const std::string name = checkpoint.name() + "/" + file;
  const std::optional<std::string> text = checkpoint.read_text(file);
  if (!text) fail(ErrorCode::InvalidInput, name, " is missing");
  return {name, *text};
}

void JsonFile::refuse(const std::string& key, const std::string& problem) const {
  fail(ErrorCode::InvalidInput, name_, ": ", quote_text(key), " ", problem);
}

void JsonFile::doubt(const std::string& key, const std::string& problem) const {
  if (!document_->tolerates_doubts) refuse(key, problem);
  document_->doubts.insert(concat(name_, ": ", quote_text(key), " ", problem));
}

void JsonFile::tolerate_doubts() { document_->tolerates_doubts = true; }

std::vector<std::string> JsonFile::doubts() const {
  return {document_->doubts.begin(), document_->doubts.end()};
}

std::string JsonFile::path_of(const std::string& key) const {
  std::string path;
  for (const std::string& outer : path_) path += outer + '.';
  return path + key;
}

bool JsonFile::has_object(const std::string& key) const {
  return has(key) && object_->at(key).is_object();
}

std::set<std::string> JsonFile::differing_keys(const JsonFile& other) const {
  std::set<std::string> differing;
  for (const json* object : {object_, other.object_}) {
    for (const auto& [key, value] : object->items()) {
      if (object_->value(key, json()) != other.object_->value(key, json())) differing.insert(key);
    }
  }
  return differing;
}

bool JsonFile::holds(const std::string& key, std::string_view json_text) const {
  return has(key) && required(key) == json::parse(json_text);
}

void JsonFile::expect_same(const std::string& key, const JsonKey& other) const {
  const json& theirs = other.place.required(other.name);
  if (required(key) == theirs) return;
  doubt(key, concat("is ", brief(required(key)), ", but '", other.path(), "' is ", brief(theirs),
                    "; correct or remove one of them"));
}

bool JsonFile::is_set(const std::string& key) const {
  if (!has(key)) return false;
  const json& value = required(key);
  return value != false && value != 0 && !value.empty();
}

std::vector<std::string> JsonFile::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : object_->items()) keys.push_back(item.key());
  return keys;
}

bool JsonFile::has(const std::string& key) const {
  return object_->contains(key) && !object_->at(key).is_null();
}

const json& JsonFile::required(const std::string& key) const {
  if (!has(key)) refuse(key, "is missing");
  return **document_->read.insert(&object_->at(key)).first;
}

std::vector<const json*> JsonFile::items(const std::string& key) const {
  if (!has(key)) return {};
  if (!required(key).is_array()) return {&required(key)};
  std::vector<const json*> items;
  for (const json& item : required(key)) items.push_back(&item);
  return items;
}

std::int64_t JsonFile::to_integer(const std::string& key, const json& value, std::int64_t least,
                                  std::int64_t most) const {
  const bool too_large =
      value.is_number_unsigned() && std::cmp_greater(value.get<std::uint64_t>(), most);
  if (!value.is_number_integer() || too_large || value.get<std::int64_t>() < least ||
      value.get<std::int64_t>() > most) {
    refuse(key, concat("takes whole numbers from ", least, " to ", most, ", not ", brief(value)));
  }
  return value.get<std::int64_t>();
}

std::string JsonFile::to_text(const std::string& key, const json& value) const {
  if (!value.is_string()) refuse(key, "takes text, not " + brief(value));
  return value.get<std::string>();
}

int JsonFile::integer(const std::string& key, int least, int most,
                      std::optional<int> fallback) const {
  if (fallback && !has(key)) return *fallback;
  return static_cast<int>(to_integer(key, required(key), least, most));
}

double JsonFile::positive_number(const std::string& key, std::optional<double> fallback) const {
  if (fallback && !has(key)) return *fallback;
  const json& value = required(key);
  if (!value.is_number() || value.get<double>() <= 0) {
    refuse(key, "takes a positive number, not " + brief(value));
  }
  return value.get<double>();
}

double JsonFile::number(const std::string& key, double least, double most, double fallback) const {
  if (!has(key)) return fallback;
  const json& value = required(key);
  if (!value.is_number() || value.get<double>() < least || value.get<double>() > most) {
    refuse(key, concat("takes a number from ", least, " to ", most, ", not ", brief(value)));
  }
  return value.get<double>();
}

bool JsonFile::flag(const std::string& key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!required(key).is_boolean()) refuse(key, "takes true or false, not " + brief(required(key)));
  return required(key).get<bool>();
}

std::string JsonFile::text(const std::string& key, std::optional<std::string> fallback) const {
  if (fallback && !has(key)) return std::move(*fallback);
  return to_text(key, required(key));
}

std::vector<std::int64_t> JsonFile::integers(const std::string& key, std::int64_t least,
                                             std::int64_t most) const {
  std::vector<std::int64_t> values;
  for (const json* item : items(key)) values.push_back(to_integer(key, *item, least, most));
  return values;
}

std::vector<std::string> JsonFile::texts(const std::string& key) const {
  std::vector<std::string> values;
  for (const json* item : items(key)) values.push_back(to_text(key, *item));
  return values;
}

JsonFile JsonFile::to_object(const std::string& key, const json& value) const {
  if (!value.is_object()) refuse(key, "takes an object, not " + brief(value));
  return {*this, key, value};
}

JsonFile JsonFile::object(const std::string& key) const {
  static const json kEmpty = json::object();
  return to_object(key, has(key) ? required(key) : kEmpty);
}

std::vector<JsonFile> JsonFile::objects(const std::string& key) const {
  std::vector<JsonFile> values;
  for (const json* item : items(key)) values.push_back(to_object(key, *item));
  return values;
}

std::map<std::string, std::int64_t> JsonFile::numbering(const std::string& key) const {
  std::map<std::string, std::int64_t> numbers;
  if (has(key) && required(key).is_object()) {
    for (const auto& item : required(key).items()) {
      numbers.emplace_hint(numbers.end(), item.key(),
                           to_integer(key, item.value(), 0, std::numeric_limits<int>::max()));
    }
    return numbers;
  }
  for (std::int64_t place = 0; const json* item : items(key))
    numbers[to_text(key, item->is_array() && !item->empty() ? item->front() : *item)] = place++;
  return numbers;
}

void JsonFile::ignore(std::initializer_list<const char*> keys) const {
  for (const char* key : keys) {
    if (has(key)) document_->ignored.insert(&object_->at(key));
  }
}

std::vector<JsonKey> JsonFile::unread() const {
  std::vector<JsonKey> found;
  for (const std::string& key : keys()) {
    const json* const value = &object_->at(key);
    if (value->is_null() || document_->ignored.contains(value)) continue;
    if (!document_->read.contains(value)) {
      found.push_back({*this, key});
      continue;
    }
    for (const json* item : items(key)) {
      if (item->is_object())
        std::ranges::move(to_object(key, *item).unread(), std::back_inserter(found));
    }
  }
  return found;
}

// Otherwise a key that is misspelt, or sought at the wrong depth, would stay without a word.
void JsonFile::expect_removable(const JsonFile& patch) const {
  for (const std::string& key : patch.keys()) {
    if (!patch.has(key) && !object_->contains(key))
      patch.refuse(key, "cannot be removed, since the file has no such key there");
    if (patch.has_object(key) && (has_object(key) || !has(key)))
      object(key).expect_removable(patch.object(key));
  }
}

std::string JsonFile::patched(const JsonFile& patch) const {
  expect_removable(patch);
  json merged = *object_;
  merged.merge_patch(*patch.object_);
  // For a few keys, such as Mistral's sliding_window, null means off and not the default.
  for (const std::string& key : patch.keys()) {
    if (!patch.has(key)) merged[key] = nullptr;
  }
  return merged.dump();
}

std::string JsonFile::patch_removing(std::span<const JsonKey> keys) {
  json patch;
  for (const auto& [place, name] : keys) {
    json* holder = &patch;
    for (const std::string& outer : place.path_) holder = &(*holder)[outer];
    (*holder)[name] = nullptr;
  }
  return patch.dump(-1, ' ', true);
}

}  // namespace draftgraph
