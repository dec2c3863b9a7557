// The library's messages quote paths and file contents, which need not be UTF-8.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

namespace draftgraph::python {

inline nanobind::str decoded(const std::string& message) {
  return nanobind::steal<nanobind::str>(PyUnicode_FromFormat("%s", message.c_str()));
}

inline std::vector<nanobind::str> decoded(const std::vector<std::string>& messages) {
  std::vector<nanobind::str> texts;
  texts.reserve(messages.size());
  for (const std::string& message : messages) texts.push_back(decoded(message));
  return texts;
}

}  // namespace draftgraph::python
