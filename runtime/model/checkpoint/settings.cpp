#include "model/checkpoint/settings.hpp"

#include <ranges>

namespace draftgraph {

std::vector<JsonKey> Settings::copies(Names names) const {
  std::vector<JsonKey> found;
  for (const JsonFile& place : places_) {
    for (const char* name : std::views::reverse(names)) {
      if (place.has(name)) found.push_back({place, name});
    }
  }
  return found;
}

JsonKey Settings::find(Names names) const {
  const std::vector<JsonKey> all = copies(names);
  if (all.empty()) return {places_.front(), *names.begin()};
  for (const auto& [place, name] : all) place.expect_same(name, all.back());
  return all.back();
}

void Settings::ignore(Names names) const {
  for (const JsonFile& place : places_) place.ignore(names);
}

int Settings::integer(Names names, int least, int most, std::optional<int> fallback) const {
  const auto [place, name] = find(names);
  return place.integer(name, least, most, fallback);
}

double Settings::positive_number(Names names, std::optional<double> fallback) const {
  const auto [place, name] = find(names);
  return place.positive_number(name, fallback);
}

bool Settings::flag(Names names, bool fallback) const {
  const auto [place, name] = find(names);
  return place.flag(name, fallback);
}

std::string Settings::text(Names names, std::optional<std::string> fallback) const {
  const auto [place, name] = find(names);
  return place.text(name, std::move(fallback));
}

}  // namespace draftgraph
