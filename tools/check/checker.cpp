#include "check/checker.hpp"

#include <cuda.h>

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
  if (capture != nullptr && call.stream_state == StreamState::Capturing) capture->suspect.reset();
  graphs_.follow(observation, capture != nullptr ? &capture->graph : nullptr);
  captures_.follow(observation);
}

bool Checker::lacks_culprit(const DriverCall& call) {
  if (call.result != CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) return false;
  const Capture* capture = captures_.of_stream(call);
  return capture != nullptr && !capture->has_culprit;
}

}  // namespace draftgraph::check
