#pragma once

#include "check/open_captures.hpp"

namespace draftgraph::check {

// Whether CUDA gives this result only on account of a capture.
bool is_capture_error(int result);

// For a call that failed: what it did to which capture, if anything. CUDA says only that something
// was not permitted, and later that the capture is invalid.
rules::Verdict explain_refusal(Observation& observation, OpenCaptures& captures);

}  // namespace draftgraph::check
