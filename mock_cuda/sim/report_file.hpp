#pragma once

#include <string>

#include "rules/reporter.hpp"

namespace draftgraph::sim {

// JSON Lines for `draftgraph sim` or `check` to read, which turns the addresses into source lines.
// Every process of the program appends to the one file. Without a file, findings go to stderr.
class ReportFile {
 public:
  explicit ReportFile(std::string path) : path_(std::move(path)) {}

  void write(const rules::Report& report) const;
  void note(std::string_view event) const;

 private:
  bool append(const std::string& line) const;

  std::string path_;
};

}  // namespace draftgraph::sim
