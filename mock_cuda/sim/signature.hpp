#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace draftgraph::sim {

struct Parameter {
  bool is_pointer = false;
  std::size_t size = 0;  // 0 where the type's name does not tell
};

struct Signature {
  std::string name;
  std::optional<std::vector<Parameter>> parameters;  // unknown for an extern "C" kernel
};

// From the name that nvcc registers a kernel under.
Signature parse_signature(const char* mangled);

}  // namespace draftgraph::sim
