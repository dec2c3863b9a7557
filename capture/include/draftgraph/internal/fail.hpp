// Builds messages, and throws them.
#pragma once

#include <sstream>
#include <string>

#include "draftgraph/error.hpp"

namespace draftgraph {

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, concat(parts...));
}

}  // namespace draftgraph
