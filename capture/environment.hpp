// Every environment variable that the library reads goes through here.
#pragma once

#include <charconv>
#include <cstdlib>
#include <optional>
#include <string>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

// Empty if it is not set.
inline std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

inline std::optional<int> integer_setting(const char* name, int lowest, int highest) {
  const std::string text = setting(name);
  if (text.empty()) return {};
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < lowest ||
      value > highest) {
    fail(ErrorCode::InvalidInput, name, " takes a whole number from ", lowest, " to ", highest,
         ", not '", text, "'");
  }
  return value;
}

}  // namespace draftgraph
