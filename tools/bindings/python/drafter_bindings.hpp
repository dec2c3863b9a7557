#pragma once

#include <nanobind/nanobind.h>

namespace draftgraph::python {

// The drafter, the verifier and their outputs.
void bind_drafting(nanobind::module_& module);

}  // namespace draftgraph::python
