#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "rules/finding.hpp"

namespace draftgraph::rules {

// A finding whose rule depends on what the program does next goes out twice under one number, so
// that it survives a crash in between. The later one stands.
struct Report {
  Finding finding;
  int number = 0;
  bool provisional = false;
};

// Passes each finding on once, however often a loop repeats it.
class Reporter {
 public:
  using Sink = std::function<void(const Report&)>;
  static constexpr std::size_t kMaxFindings = 1000;

  explicit Reporter(Sink sink) : sink_(std::move(sink)) {}

  void report(const Verdict& verdict);
  // Returns the number to settle it by, or 0 if it is a repeat.
  int report_provisionally(const Finding& finding);
  void settle(int number, const Finding& finding);
  void forget_repeats() { seen_.clear(); }

 private:
  bool is_new(const Finding& finding);

  Sink sink_;
  std::set<std::pair<std::string, std::vector<const CallSite*>>> seen_;
  int count_ = 0;
};

}  // namespace draftgraph::rules
