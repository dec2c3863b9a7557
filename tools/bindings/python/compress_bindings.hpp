#pragma once

#include <nanobind/nanobind.h>

namespace draftgraph::python {

// factorise(), and the compression of a whole checkpoint.
void bind_compression(nanobind::module_& module);

}  // namespace draftgraph::python
