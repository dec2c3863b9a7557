#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace draftgraph::rules {

// Where a program made a call.
struct CallSite {
  std::string_view call;
  std::array<void*, 48> frames{};  // return addresses, innermost first; null where unknown
  std::string python_stack;        // as the interpreter prints it, if there is one

  auto operator<=>(const CallSite&) const = default;
};

// A call that has a part in a finding.
struct Place {
  std::string_view role;  // such as "freed by"
  const CallSite* site = nullptr;
};

struct Finding {
  std::string_view rule;  // a stable name, listed in the docs
  std::string message;
  std::vector<Place> places;
};

using Verdict = std::optional<Finding>;

}  // namespace draftgraph::rules
