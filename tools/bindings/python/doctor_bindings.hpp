#pragma once

#include <nanobind/nanobind.h>

namespace draftgraph::doctor {

void bind(nanobind::module_& module);

}  // namespace draftgraph::doctor
