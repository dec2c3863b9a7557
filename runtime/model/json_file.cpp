#include "model/json_file.hpp"

#include <nlohmann/json.hpp>
#include <utility>

#include "draftgraph/error.hpp"

namespace draftgraph {
namespace {

using nlohmann::json;

std::string brief(const json& value) {
  return value.is_primitive() ? value.dump() : concat("an ", value.type_name());
}

}  // namespace

JsonFile::JsonFile(std::string name, std::string_view text) : name_(std::move(name)) {
  try {
    object_ = std::make_shared<const json>(json::parse(text));
  } catch (const json::exception& error) {
    fail(ErrorCode::InvalidInput, name_, " is not valid JSON, or is truncated: ", error.what());
  }
  if (!object_->is_object()) fail(ErrorCode::InvalidInput, name_, " is not a JSON object");
}

JsonFile JsonFile::read(const Checkpoint& checkpoint, const std::string& file) {
  const std::string name = checkpoint.name() + "/" + file;
  const std::optional<std::string> text = checkpoint.read_text(file);
  if (!text) fail(ErrorCode::InvalidInput, name, " is missing");
  return {name, *text};
}

void JsonFile::refuse(const std::string& key, const std::string& problem) const {
  fail(ErrorCode::InvalidInput, name_, ": '", key, "' ", problem);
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
  return object_->at(key);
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

double JsonFile::positive_number(const std::string& key, double fallback) const {
  if (!has(key)) return fallback;
  const json& value = required(key);
  if (!value.is_number() || value.get<double>() <= 0) {
    refuse(key, "takes a positive number, not " + brief(value));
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

JsonFile JsonFile::object(const std::string& key) const {
  std::string name = concat(name_, ", under '", key, "'");
  if (!has(key)) return {std::move(name), "{}"};
  if (!required(key).is_object()) refuse(key, "takes an object, not " + brief(required(key)));
  return {std::move(name), std::shared_ptr<const json>(object_, &required(key))};
}

}  // namespace draftgraph
