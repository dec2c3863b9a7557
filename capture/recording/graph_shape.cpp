#include "draftgraph/graph_shape.hpp"

#include <sstream>

namespace draftgraph {
namespace {

// Graphviz expands backslash escapes and HTML entities even inside quotes.
std::string quoted(const std::string& text) {
  std::string label = "\"";
  for (const char letter : text) {
    if (letter == '&') {
      label += "&amp;";
    } else if (static_cast<unsigned char>(letter) < ' ') {
      label += letter == '\n' ? "\\n" : " ";
    } else {
      if (letter == '"' || letter == '\\') label += '\\';
      label += letter;
    }
  }
  return label + '"';
}

}  // namespace

std::string to_dot(const GraphShape& shape) {
  std::ostringstream dot;
  dot << "digraph {\n  label=\"device " << shape.device << "\";\n  node [shape=box];\n";
  for (std::size_t op = 0; op < shape.ops.size(); ++op) {
    dot << "  n" << op << " [label=" << quoted(shape.ops[op]) << "];\n";
  }
  for (const auto& [before, after] : shape.edges)
    dot << "  n" << before << " -> n" << after << ";\n";
  dot << "}\n";
  return dot.str();
}

}  // namespace draftgraph
