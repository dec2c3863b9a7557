#pragma once

#include <nanobind/nanobind.h>

namespace draftgraph::python {

// What `draftgraph inspect` reads of a checkpoint.
void bind_inspection(nanobind::module_& module);

}  // namespace draftgraph::python
