#pragma once

#include <nanobind/nanobind.h>

namespace draftgraph::python {

// The CPU model with a log of its calls, for draftgraph.testing.
void bind_testing(nanobind::module_& module);

}  // namespace draftgraph::python
