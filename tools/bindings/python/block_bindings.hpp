#pragma once

#include <nanobind/nanobind.h>

namespace draftgraph::python {

// The KV block manager.
void bind_blocks(nanobind::module_& module);

}  // namespace draftgraph::python
