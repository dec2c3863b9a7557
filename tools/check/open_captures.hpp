// Follows the captures that are open, through the calls that CUDA accepted.
#pragma once

#include <optional>

#include "check/graphs.hpp"
#include "check/objects.hpp"
#include "check/observation.hpp"
#include "rules/reporter.hpp"

namespace draftgraph::check {

struct Capture {
  struct Fork {
    std::string history;
    const rules::CallSite* forked_at = nullptr;
    std::string last_op;
    std::uint64_t work_count = 0;
  };

  CaptureId id = 0;
  int thread = 0;
  int mode = 0;
  int origin = 0;  // a stream's number
  int device = 0;
  CapturedGraph graph;
  std::map<int, Fork> forks;
  bool has_culprit = false;  // a call has been reported for invalidating it
  rules::Verdict suspect;    // the first ordinary failure since it was last seen to be valid
};

class OpenCaptures {
 public:
  explicit OpenCaptures(rules::Reporter& reporter) : reporter_(reporter) {}

  void follow(Observation& observation);
  // A failed cuStreamEndCapture can end the capture too.
  void close(CaptureId capture);

  // Null if that capture is over, or there was none.
  Capture* find(CaptureId capture);
  Capture* of_stream(const DriverCall& call);
  std::map<CaptureId, Capture>& all() { return open_; }
  bool any() const { return !open_.empty(); }
  Objects& objects() { return objects_; }
  const rules::ObservedRules& rules() const { return rules_; }

 private:
  void begin(Observation& observation);
  void record_event(Observation& observation);
  void wait_for_event(Observation& observation);
  void add_work(Observation& observation);
  void destroy_stream(Observation& observation);

  rules::Reporter& reporter_;
  rules::ObservedRules rules_;
  Objects objects_;
  std::map<CaptureId, Capture> open_;
  CaptureId count_ = 0;
};

}  // namespace draftgraph::check
