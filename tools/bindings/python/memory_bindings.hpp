#pragma once

#include <nanobind/nanobind.h>

namespace draftgraph::python {

// Arenas, swap spaces, layerwise offload, the offload policy, and the figures.
void bind_memory(nanobind::module_& module);

}  // namespace draftgraph::python
