#pragma once

#include <nanobind/nanobind.h>

namespace draftgraph::python {

// The engine, its requests and its statistics.
void bind_engine(nanobind::module_& module);

}  // namespace draftgraph::python
