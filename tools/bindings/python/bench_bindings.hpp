#pragma once

#include <nanobind/nanobind.h>

namespace draftgraph::bench {

// Adds the workloads of tools/bench to a module that already has RankGroup.
void bind(nanobind::module_& module);

}  // namespace draftgraph::bench
