#include "check/open_captures.hpp"

#include <algorithm>

#include "rules/wording.hpp"

namespace draftgraph::check {

Capture* OpenCaptures::find(CaptureId capture) {
  const auto found = open_.find(capture);
  return found == open_.end() ? nullptr : &found->second;
}

Capture* OpenCaptures::of_stream(const DriverCall& call) {
  return any() && call.stream != kNoStream ? find(objects_.stream_of(call).capture) : nullptr;
}

void OpenCaptures::close(CaptureId capture) {
  rules_.capture_ended(capture);
  open_.erase(capture);
}

void OpenCaptures::follow(Observation& observation) {
  const DriverCall& call = observation.call();
  if (any() && !call.op.empty()) add_work(observation);
  switch (call.action) {
    case Action::CreateStream:
      return objects_.stream_created(call);
    case Action::CreateEvent:
      return objects_.event_created(call);
    case Action::DestroyStream:
      return destroy_stream(observation);
    case Action::BeginCapture:
      return begin(observation);
    case Action::EndCapture:
      return close(objects_.stream_of(call).capture);
    case Action::RecordEvent:
      return record_event(observation);
    case Action::WaitForEvent:
      return wait_for_event(observation);
    case Action::ResetDevice:
      for (auto entry = open_.begin(); entry != open_.end();) {
        const Capture& capture = (entry++)->second;
        if (capture.device == call.device) close(capture.id);
      }
      return;
    default:
      return;
  }
}

void OpenCaptures::begin(Observation& observation) {
  const DriverCall& call = observation.call();
  Stream& stream = objects_.stream_of(call);
  const CaptureId id = ++count_;
  open_[id] = {
      id, call.thread, call.capture_mode, stream.number, stream.device, {observation.site()}};
  stream.capture = id;
  stream.follows.clear();
  rules_.capture_began(id, observation.record(), {stream.name(), stream.device});
}

void OpenCaptures::record_event(Observation& observation) {
  const DriverCall& call = observation.call();
  if (call.external) return;
  Event& event = objects_.event_of(call);
  event = {event.number, event.device};
  if (const Capture* capture = of_stream(call)) {
    event.capture = capture->id;
    event.follows = objects_.stream_of(call).follows;
    event.recorded_at = observation.site();
  }
}

void OpenCaptures::wait_for_event(Observation& observation) {
  const DriverCall& call = observation.call();
  if (!any() || call.external) return;
  const Event& event = objects_.event_of(call);
  Capture* capture = find(event.capture);
  if (capture == nullptr) return;
  Stream& stream = objects_.stream_of(call);
  if (stream.capture != capture->id) {
    stream.capture = capture->id;
    stream.follows.clear();
    capture->forks[stream.number] = {rules::wording::fork(stream.name(), event.name()),
                                     observation.site()};
  }
  for (const auto& [number, count] : event.follows) {
    stream.follows[number] = std::max(stream.follows[number], count);
  }
}

void OpenCaptures::add_work(Observation& observation) {
  const DriverCall& call = observation.call();
  Stream& stream = objects_.stream_of(call);
  if (call.stream_state == StreamState::Eager) {
    reporter_.report(
        rules_.eager_work(observation.record(), call.op, {stream.name(), stream.device}));
    return;
  }
  Capture* capture = find(stream.capture);
  if (capture == nullptr || stream.number == capture->origin) return;
  Capture::Fork& fork = capture->forks[stream.number];
  fork.last_op = call.op;
  stream.follows[stream.number] = ++fork.work_count;
}

void OpenCaptures::destroy_stream(Observation& observation) {
  const Capture* capture = of_stream(observation.call());
  if (capture == nullptr || objects_.stream_of(observation.call()).number != capture->origin)
    return;
  reporter_.report(rules_.refused(observation.record(), rules::Breach::Boundary, capture->id,
                                  rules::wording::kDroppedCapture));
  close(capture->id);
}

}  // namespace draftgraph::check
