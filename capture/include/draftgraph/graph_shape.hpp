#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "draftgraph/export.hpp"

namespace draftgraph {

// What a graph holds: its ops in the order they were issued, and which directly follows which.
struct GraphShape {
  using Edge = std::pair<std::size_t, std::size_t>;  // places in `ops`: before, after

  int device = -1;
  std::vector<std::string> ops;
  std::vector<Edge> edges;  // sorted
};

// Graphviz source.
DRAFTGRAPH_API std::string to_dot(const GraphShape& shape);

}  // namespace draftgraph
