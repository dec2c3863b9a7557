#include "model/events.hpp"

#include "model/model.hpp"

namespace draftgraph::mock {
namespace {

void require_capture_for_external(const Stream& stream) {
  if (!stream.position.capture) refuse(Status::IllegalState, "only a capture has external events");
}

}  // namespace

Handle Events::create(int device, bool timed) {
  model_.check_device(device);
  return events_.add(std::make_shared<Event>(Event{++count_, device, timed}));
}

void Events::destroy_all_on(int device) {
  events_.erase_if([&](const Event& event) { return event.device == device; });
}

void Events::record(Call& call, Handle event, Handle stream, bool external) {
  Event& marker = *events_.at(event);
  const StreamPtr source = model_.streams.use(call, stream);
  Captures::require_active(*source);
  if (marker.device != source->device()) {
    model_.refuse_wrong_device(call, wording::event_of(marker.name(), marker.device), *source);
  }
  model_.streams.check_polled(call, *source);
  if (external) {
    require_capture_for_external(*source);
    return Captures::add(*source, record_node(call, event));
  }
  marker.recorded_at = call.site();
  marker.position = source->position;
  marker.mark = nullptr;
  if (source->position.capture) return;
  Job job;
  job.done->recorded_on = source->lane->name;
  marker.mark = job.done;
  model_.streams.submit(call, *source, std::move(job));
}

void Events::wait(Call& call, Handle stream, Handle event, bool external) {
  const Event& marker = *events_.at(event);
  const StreamPtr waiter = model_.streams.use(call, stream);
  Captures::require_active(*waiter);
  model_.captures.check_not_left_over(call, marker, waiter.get());
  if (external) {
    require_capture_for_external(*waiter);
    return Captures::add(*waiter, wait_node(call, event));
  }
  if (model_.captures.wait(call, *waiter, marker) || !marker.mark) return;
  model_.streams.submit(call, *waiter, {.after = {marker.mark}});
}

WorkPtr Events::record_node(Call& call, Handle event) {
  const std::shared_ptr<Event> marker = events_.at(event);
  Work work =
      model_.new_work(call, WorkKind::EventRecord, "record " + marker->name(), marker->device);
  work.event = marker;
  work.on_issue = [marker](Call& replay, Job& job) {
    marker->recorded_at = replay.site();
    marker->position = {};
    marker->mark = job.done;
  };
  return share(std::move(work));
}

WorkPtr Events::wait_node(Call& call, Handle event) {
  const std::shared_ptr<Event> marker = events_.at(event);
  Work work =
      model_.new_work(call, WorkKind::EventWait, "wait for " + marker->name(), marker->device);
  work.event = marker;
  work.on_issue = [marker](Call& /*replay*/, Job& job) {
    if (marker->mark) job.after.push_back(marker->mark);
  };
  return share(std::move(work));
}

std::vector<MarkPtr> Events::marks_to_wait_for(Call& call, const Event& event) {
  model_.captures.check_not_captured(call, event);
  model_.captures.check_unsafe_call(call);
  return event.mark ? std::vector{event.mark} : std::vector<MarkPtr>();
}

void Events::synchronize(Call& call, Handle event) {
  const std::shared_ptr<Event> marker = events_.at(event);
  model_.waiting.for_marks(call, marks_to_wait_for(call, *marker), [&] { return marker->name(); });
  model_.check_device_work(marker->device);
}

bool Events::query(Call& call, Handle event) {
  const Event& marker = *events_.at(event);
  const bool reached = model_.waiting.poll_marks(call, marks_to_wait_for(call, marker),
                                                 [&] { return marker.name(); });
  model_.check_device_work(marker.device);
  return reached;
}

std::optional<double> Events::elapsed_ms(Call& call, Handle start, Handle end) {
  const std::array events{events_.at(start), events_.at(end)};
  require(events[0]->timed && events[1]->timed && events[0]->device == events[1]->device,
          Status::InvalidHandle);
  for (const auto& event : events) {
    require(event->recorded_at != nullptr, Status::InvalidHandle);
    model_.captures.check_not_captured(call, *event, false);
  }
  const std::array marks{events[0]->mark, events[1]->mark};
  if (!model_.waiting.poll_marks(call, marks, [&] { return events[1]->name(); })) return {};
  return std::chrono::duration<double, std::milli>(marks[1]->time - marks[0]->time).count();
}

}  // namespace draftgraph::mock
