// The capture rules for a program that declares no intent, judged from its calls and their results.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "rules/finding.hpp"

namespace draftgraph::rules {

struct CallRecord {
  const CallSite* site = nullptr;
  int thread = 0;
  bool relaxed = false;  // the thread has exchanged its capture mode for the relaxed one
};

struct StreamRecord {
  std::string name;
  int device = 0;
};

// Why CUDA refused a call on account of a capture.
enum class Breach : std::uint8_t {
  UnsafeCall,  // it waits, allocates or frees
  LegacyWork,  // work for the legacy stream, which a blocking stream's capture would depend on
  Boundary,    // it crosses, or misplaces, the edge of the capture
};

class ObservedRules {
 public:
  using CaptureId = std::uint64_t;

  void capture_began(CaptureId capture, const CallRecord& call, StreamRecord stream);
  void capture_ended(CaptureId capture) { open_.erase(capture); }
  bool is_capturing(int thread) const;

  // Work that a stream outside any capture accepted.
  Verdict eager_work(const CallRecord& call, std::string_view op, const StreamRecord& stream) const;
  // `what` says what the call tried to do.
  Finding refused(const CallRecord& call, Breach breach, CaptureId capture,
                  std::string_view what) const;

 private:
  struct Capture {
    CallRecord begun;
    StreamRecord stream;
  };

  std::map<CaptureId, Capture> open_;
};

// Work that CUDA refused because the stream is another device's.
Finding misplaced_work(const CallSite* site, std::string_view what, std::string_view stream);

}  // namespace draftgraph::rules
