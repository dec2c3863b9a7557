#include "check/checker.hpp"

#include "check/refusals.hpp"

namespace draftgraph::check {

void Checker::take(const DriverCall& call) {
  Observation observation(call, find_site_);
  if (call.result != 0) {
    reporter_.report(graphs_.explain_refusal(observation));
    reporter_.report(explain_refusal(observation, captures_));
    return;
  }
  Capture* capture = captures_.of_stream(call);
  graphs_.follow(observation, capture != nullptr ? &capture->graph : nullptr);
  captures_.follow(observation);
}

}  // namespace draftgraph::check
