// The streams and events of a watched program, numbered in order of first appearance.
#pragma once

#include <map>
#include <tuple>

#include "check/driver_call.hpp"
#include "rules/observed.hpp"

namespace draftgraph::check {

using CaptureId = rules::ObservedRules::CaptureId;

// For each stream of a capture, by number, how much of its work comes before some point.
using WorkCounts = std::map<int, std::uint64_t>;

struct Stream {
  int number = 0;
  int device = 0;
  CaptureId capture = 0;  // the latest that it was in
  WorkCounts follows;

  bool is_legacy() const;
  std::string name() const;
};

struct Event {
  int number = 0;
  int device = 0;
  CaptureId capture = 0;  // of its latest recording; the rest is about that
  WorkCounts follows;
  const rules::CallSite* recorded_at = nullptr;

  std::string name() const;
};

// One that was made out of sight is taken to be of the device that is current when it first shows.
class Objects {
 public:
  Stream& stream_of(const DriverCall& call);
  Event& event_of(const DriverCall& call);
  // CUDA reuses handles.
  void stream_created(const DriverCall& call);
  void event_created(const DriverCall& call);

 private:
  // A default stream's handle stands for one stream on each device, or on each thread and device.
  using StreamKey = std::tuple<Handle, int, int>;
  static StreamKey key_of(const DriverCall& call);

  std::map<StreamKey, Stream> streams_;
  std::map<Handle, Event> events_;
  int stream_count_ = 0;
  int event_count_ = 0;
};

}  // namespace draftgraph::check
