// The capture-boundary rule: order may not lead into a capture or out of it, and every fork must
// come back.
#pragma once

#include <map>

#include "rules/rules.hpp"

namespace draftgraph::rules {

// For each stream, how many of its launches come before some point.
using LaunchCounts = std::map<void*, std::uint64_t>;

// An event's latest recording.
struct EventRecord {
  std::string name;
  std::uint64_t capture = 0;  // zero if it was eager, or there has been none
  LaunchCounts follows;
};

// `capture` is the one that this thread has open for the rank, or zero.
Verdict wait_for_event(const OpRecord& wait, std::uint64_t capture, const EventRecord& event);

// The forks of one capture.
class Boundary {
 public:
  Boundary() = default;
  Boundary(StreamView origin, std::uint64_t capture) : origin_(origin), capture_(capture) {}

  const StreamView& origin() const { return origin_; }
  std::uint64_t capture() const { return capture_; }
  void launched(StreamView stream, std::string_view op);
  void recorded(StreamView stream, EventRecord& event);
  void waited(const OpRecord& wait, const EventRecord& event);
  Verdict end(int rank) const;

 private:
  struct Fork {
    StreamView stream;
    std::string event;
    std::string last_op;
  };

  StreamView origin_;
  std::uint64_t capture_ = 0;
  std::map<void*, Fork> forks_;
  std::map<void*, LaunchCounts> follows_;  // by stream
};

}  // namespace draftgraph::rules
