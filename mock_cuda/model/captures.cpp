#include "model/captures.hpp"

namespace draftgraph::mock {

using rules::Breach;
using wording::Recorded;

template <typename Predicate>
std::vector<Capture*> Captures::open_where(const Predicate& matches) const {
  std::vector<Capture*> matching;
  for (const auto& capture : open_) {
    if (matches(*capture)) matching.push_back(capture.get());
  }
  return matching;
}

std::vector<Capture*> Captures::blocking_on(int device) const {
  return open_where([&](const Capture& capture) {
    return std::ranges::any_of(capture.member_of, [&](const auto& member) {
      return member.first->blocking && member.first->device() == device;
    });
  });
}

void Captures::breach(Call& call, Status status, Breach breach,
                      const std::vector<Capture*>& captures, std::string_view what,
                      rules::Place also) {
  const auto own = std::ranges::find(captures, call.thread().number, &Capture::thread);
  const Capture* blamed = own != captures.end() ? *own : captures.empty() ? nullptr : captures[0];
  Finding finding = rules_.refused(call.record(), breach, blamed != nullptr ? blamed->id : 0, what);
  finding.places.push_back(also);
  reporter_.report(finding);
  for (Capture* capture : captures) capture->invalidated = true;
  refuse(status, finding.message);
}

void Captures::admit(const std::shared_ptr<Capture>& capture, Stream& stream, std::string history,
                     const CallSite* site) {
  stream.position = {capture};
  capture->member_of[&stream] = capture->members.size();
  capture->members.push_back({&stream, std::move(history), site});
}

void Captures::begin(Call& call, Stream& stream, CaptureMode mode) {
  if (stream.is_legacy()) {
    breach(call, Status::CaptureUnsupported, Breach::Boundary, {}, wording::kCapturedLegacy);
  }
  if (stream.position.capture) {
    breach(call, Status::IllegalState, Breach::Boundary, {}, wording::began_again(stream.name()));
  }
  open_.push_back(std::make_shared<Capture>(
      Capture{++count_, call.thread().number, mode,
              std::make_shared<Graph>(Graph{
                  .device = stream.device(), .captured_at = call.site(), .in_capture = true})}));
  admit(open_.back(), stream, stream.name(), call.site());
  rules_.capture_began(count_, call.record(), {stream.name(), stream.device()});
}

GraphPtr Captures::end(Call& call, Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.position.capture;
  if (!capture) {
    breach(call, Status::IllegalState, Breach::Boundary, {}, wording::ended_nothing(stream.name()));
  }
  if (capture->members.front().stream != &stream) {
    breach(call, Status::CaptureUnmatched, Breach::Boundary, {capture.get()},
           wording::ended_fork(stream.name()));
  }
  GraphPtr graph = capture->graph;
  try {
    require_active(stream);
    check_joined(call, *capture, stream);
    if (capture->mode != CaptureMode::Relaxed && capture->thread != call.thread().number) {
      breach(call, Status::CaptureWrongThread, Breach::UnsafeCall, {capture.get()},
             wording::kCalled);
    }
  } catch (const Outcome&) {
    discard(*capture);
    throw;
  }
  close(*capture);
  return graph;
}

// A fork that did no work need not be joined.
void Captures::check_joined(Call& call, Capture& capture, const Stream& origin) {
  std::vector<bool> followed(capture.graph->nodes.size());
  for (const std::size_t node : origin.position.after) followed[node] = true;
  for (const Graph::Node& node : capture.graph->nodes) {
    for (const std::size_t before : node.after) followed[before] = true;
  }
  for (const Capture::Member& member : capture.members) {
    if (!member.last_node || followed[*member.last_node]) continue;
    breach(call, Status::CaptureUnjoined, Breach::Boundary, {&capture},
           wording::left_unjoined(member.history,
                                  capture.graph->nodes[*member.last_node].work->label->op),
           {"forked by", member.joined_at});
  }
}

void Captures::close(Capture& capture) {
  for (const Capture::Member& member : capture.members) {
    if (member.stream != nullptr) member.stream->position = {};
  }
  capture.graph->in_capture = false;
  capture.graph = nullptr;
  rules_.capture_ended(capture.id);
  std::erase_if(open_, [&](const auto& open) { return open.get() == &capture; });
}

void Captures::discard(Capture& capture) {
  graphs_.forget(*capture.graph);
  close(capture);
}

void Captures::stream_destroyed(Call& call, Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.position.capture;
  if (!capture) return;
  const std::size_t member = capture->member_of.extract(&stream).mapped();
  capture->members[member].stream = nullptr;
  if (member != 0) return;
  reporter_.report(
      rules_.refused(call.record(), Breach::Boundary, capture->id, wording::kDroppedCapture));
  discard(*capture);
}

void Captures::require_active(const Stream& stream) {
  if (stream.position.capture && stream.position.capture->invalidated) {
    refuse(Status::CaptureInvalidated, "an earlier error invalidated the capture");
  }
}

void Captures::add(Stream& stream, WorkPtr work) {
  require_active(stream);
  auto& [capture, after] = stream.position;
  const std::size_t node = capture->graph->nodes.size();
  capture->graph->nodes.push_back({std::move(work), std::exchange(after, {node})});
  capture->members[capture->member_of.at(&stream)].last_node = node;
}

void Captures::follow(Stream& stream, const CapturePoint& point) {
  std::vector<std::size_t>& after = stream.position.after;
  for (const std::size_t node : point.after) {
    if (std::ranges::find(after, node) == after.end()) after.push_back(node);
  }
}

void Captures::check_not_left_over(Call& call, const Event& event, const Stream* waiter) {
  const std::shared_ptr<Capture>& theirs = event.position.capture;
  if (!theirs || theirs->is_active()) return;
  std::vector<Capture*> spoiled;
  if (waiter != nullptr && waiter->position.capture) spoiled = {waiter->position.capture.get()};
  if (theirs->invalidated && spoiled.empty()) {
    refuse(Status::InvalidValue, "an earlier error invalidated the event's capture");
  }
  breach(call, Status::InvalidValue, Breach::Boundary, spoiled,
         wording::used_left_over(waiter != nullptr ? waiter->name() : "", event.name()),
         {"recorded by", event.recorded_at});
}

bool Captures::wait(Call& call, Stream& stream, const Event& event) {
  const std::shared_ptr<Capture>& theirs = event.position.capture;
  Capture* mine = stream.position.capture.get();
  if (!theirs && (mine == nullptr || !event.mark)) return mine != nullptr;
  const auto cross = [&](Status status, const std::vector<Capture*>& spoiled, Recorded where) {
    breach(call, status, Breach::Boundary, spoiled,
           wording::crossed(stream.name(), event.name(), where),
           {"recorded by", event.recorded_at});
  };
  if (!theirs) cross(Status::CaptureIsolation, {mine}, Recorded::Eagerly);
  if (mine != nullptr && mine != theirs.get()) {
    cross(Status::CaptureMerge, {mine, theirs.get()}, Recorded::InAnotherCapture);
  }
  if (stream.is_legacy()) cross(Status::CaptureImplicit, {theirs.get()}, Recorded::InACapture);
  if (mine == nullptr)
    admit(theirs, stream, wording::fork(stream.name(), event.name()), call.site());
  follow(stream, event.position);
  return true;
}

void Captures::check_unsafe_call(Call& call) {
  const HostThread& thread = call.thread();
  if (thread.mode == CaptureMode::Relaxed) return;
  const std::vector<Capture*> forbidding = open_where([&](const Capture& capture) {
    return capture.thread == thread.number
               ? capture.mode != CaptureMode::Relaxed
               : capture.mode == CaptureMode::Global && thread.mode == CaptureMode::Global;
  });
  if (forbidding.empty()) return;
  breach(call, Status::CaptureUnsupported, Breach::UnsafeCall, forbidding, wording::kCalled);
}

void Captures::check_device_wait(Call& call, int device) {
  const std::vector<Capture*> on_device = open_where([&](const Capture& capture) {
    return std::ranges::any_of(
        capture.member_of, [&](const auto& member) { return member.first->device() == device; });
  });
  if (on_device.empty()) return;
  breach(call, Status::CaptureUnsupported, Breach::UnsafeCall, on_device, wording::kCalled);
}

void Captures::check_not_captured(Call& call, const Stream& stream) {
  if (!stream.position.capture) return;
  breach(call, Status::CaptureUnsupported, Breach::UnsafeCall, {stream.position.capture.get()},
         wording::called_for_stream(stream.name()));
}

void Captures::check_not_captured(Call& call, const Event& event, bool invalidates) {
  check_not_left_over(call, event, nullptr);
  Capture* capture = event.position.capture.get();
  if (capture == nullptr) return;
  Capture stand_in{capture->id, capture->thread};
  breach(call, Status::CapturedEvent, Breach::UnsafeCall, {invalidates ? capture : &stand_in},
         wording::called_for_event(event.name()), {"recorded by", event.recorded_at});
}

void Captures::check_legacy_use(Call& call, const Stream& legacy, Breach kind) {
  const std::vector<Capture*> blocking = blocking_on(legacy.device());
  if (blocking.empty()) return;
  breach(call, Status::CaptureImplicit, kind, blocking, wording::used(legacy.name()));
}

void Captures::note_eager_work(Call& call, std::string_view op, const Stream& stream) {
  if (!is_capturing(call.thread())) return;
  reporter_.report(rules_.eager_work(call.record(), op, {stream.name(), stream.device()}));
}

}  // namespace draftgraph::mock
