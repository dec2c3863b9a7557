#include "rules/reporter.hpp"

namespace draftgraph::rules {

void Reporter::report(const Verdict& verdict) {
  if (verdict && is_new(*verdict)) sink_({*verdict, ++count_});
}

int Reporter::report_provisionally(const Finding& finding) {
  if (!is_new(finding)) return 0;
  sink_({finding, ++count_, true});
  return count_;
}

void Reporter::settle(int number, const Finding& finding) {
  if (number != 0) sink_({finding, number});
}

// Findings are the same if their call sites are, or, where those are unknown, their words.
bool Reporter::is_new(const Finding& finding) {
  if (seen_.size() >= kMaxFindings && finding.rule != "deadlock") return false;
  std::vector<const CallSite*> sites;
  for (const auto& [role, site] : finding.places) {
    if (site != nullptr && site->frames.front() != nullptr) sites.push_back(site);
  }
  return seen_.emplace(sites.empty() ? finding.message : std::string(finding.rule), sites).second;
}

}  // namespace draftgraph::rules
