#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <utility>

#include "draftgraph/driver.hpp"

namespace draftgraph::python {

// A stream's device and handle.
using StreamPair = std::pair<int, std::uintptr_t>;

inline StreamView view_of(const StreamPair& stream) {
  return {stream.first,
          reinterpret_cast<void*>(stream.second)};  // NOLINT(performance-no-int-to-ptr)
}

// Ranks and their captures.
void bind_ranks(nanobind::module_& module);

}  // namespace draftgraph::python
