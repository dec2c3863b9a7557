#include "model/settings.hpp"

namespace draftgraph {

JsonKey Settings::find(Names names) const {
  JsonKey found{places_.front(), *names.begin()};
  for (const JsonFile& place : places_) {
    for (const char* name : names) {
      if (!place.has(name)) continue;
      if (found.exists()) place.expect_same(name, found);
      found = {place, name};
    }
  }
  return found;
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
