// Exporters spell one setting in several ways, and nest it in several places.
#pragma once

#include <vector>

#include "model/checkpoint/json_file.hpp"

namespace draftgraph {

// Objects of one config that may each hold any of a set of settings.
class Settings {
 public:
  using Names = std::initializer_list<const char*>;

  // A setting that is absent is reported as missing from the first place.
  explicit Settings(std::vector<JsonFile> places) : places_(std::move(places)) {}

  const std::vector<JsonFile>& places() const noexcept { return places_; }

  // Where a setting is given, under any of its names. Copies that differ are doubted, and where
  // that is tolerated the last place and the first name count.
  JsonKey find(Names names) const;
  std::vector<JsonKey> copies(Names names) const;
  bool has(Names names) const { return find(names).exists(); }
  void ignore(Names names) const;

  // As JsonFile's.
  int integer(Names names, int least, int most, std::optional<int> fallback = {}) const;
  double positive_number(Names names, std::optional<double> fallback = {}) const;
  bool flag(Names names, bool fallback) const;
  std::string text(Names names, std::optional<std::string> fallback = {}) const;

 private:
  std::vector<JsonFile> places_;
};

}  // namespace draftgraph
