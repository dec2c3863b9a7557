// Capture discipline as a state machine from call records to findings. It calls no driver, so
// anything that can describe a thread's calls can apply it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "draftgraph/driver.hpp"
#include "rules/finding.hpp"

namespace draftgraph::rules {

// Such as "stream 0x5f20 on device 1".
std::string name_of(StreamView stream);

// One rank's part of an op, and where it is going.
struct OpRecord {
  std::string_view op;
  int rank = 0;
  int rank_device = 0;
  StreamView stream;
  CaptureState capture;  // the stream's
};

// The first of a launch's buffers that it must not use.
struct BufferFault {
  enum class Kind : std::uint8_t {
    None,
    OtherDevice,
    Unmapped,
    NeverFilled,
    Released,
    Asleep,
    Pageable,
    OtherStep
  };

  Kind kind = Kind::None;
  int device = 0;
};

enum class Priming : std::uint8_t { Done, NotOnEveryRank, OnAnotherStream };

// A launch that is about to be made.
struct LaunchRecord : OpRecord {
  std::span<const int> op_ranks;
  BufferFault buffer_fault;
  std::string_view variant;
  Priming priming = Priming::Done;
};

// A capture that is about to become a rank's graph.
Verdict graph_for_rank(int rank, int rank_device, StreamView stream);

// A launch that has been made inside a capture. `failure` is what the driver said, if anything.
Verdict captured_launch(const OpRecord& before, const CaptureState& after,
                        std::string_view failure);

// A step's collectives stay on its own stream, which orders them.
Verdict collective(const OpRecord& record, StreamView steps_stream);

// The rules for one host thread. A call that draws a finding leaves the state unchanged.
class ThreadRules {
 public:
  Verdict declare_intent(std::vector<int> ranks);
  // The capture in which one of those ranks' work belongs from now on.
  void expect_capture(int rank, std::uint64_t id);
  void clear_intent() noexcept { intent_.clear(); }
  bool has_intent() const noexcept { return !intent_.empty(); }

  Verdict launch(const LaunchRecord& record) const;
  // Recording an event, or waiting for one. Only a wait may draw its stream into the capture.
  Verdict event_call(const OpRecord& record, bool may_fork) const;
  // A call that waits, allocates or loads code, none of which a capture can hold. `stream` is being
  // captured, or null.
  Verdict unsafe_call(std::string_view call, const StreamView* stream) const;

 private:
  Verdict check_stream(const OpRecord& record, bool may_fork) const;
  Verdict not_owned(const OpRecord& record, std::span<const int> op_ranks) const;
  std::size_t place_of(int rank) const;

  std::vector<int> intent_;              // sorted
  std::vector<std::uint64_t> captures_;  // of each
};

}  // namespace draftgraph::rules
