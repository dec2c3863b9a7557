#include "model/streams.hpp"

#include "draftgraph/internal/fail.hpp"
#include "model/model.hpp"

namespace draftgraph::mock {

Streams::Streams(Model& model) : model_(model), devices_(model.options.devices) {
  for (int device = 0; device < model.options.devices; ++device) {
    devices_[device].legacy = make(device, StreamName::kLegacy, false);
  }
}

StreamPtr Streams::make(int device, int number, bool blocking) {
  auto stream = std::make_shared<Stream>(Stream{std::make_shared<Lane>(), blocking});
  stream->lane->name = {number, device};
  return stream;
}

Handle Streams::create(int device, bool blocking, int priority) {
  model_.check_device(device);
  const StreamPtr stream = make(device, ++count_, blocking);
  stream->priority = priority;
  return streams_.add(stream);
}

void Streams::destroy(Call& call, Handle handle) {
  model_.captures.stream_destroyed(call, *streams_.take(handle));
}

void Streams::destroy_all_on(Call& call, int device) {
  streams_.erase_if([&](Stream& stream) {
    if (stream.device() == device) model_.captures.stream_destroyed(call, stream);
    return stream.device() == device;
  });
}

StreamPtr Streams::find(HostThread& thread, Handle handle) {
  const auto value = reinterpret_cast<std::uintptr_t>(handle);
  if (value <= kLegacyHandle) return devices_[thread.device].legacy;
  if (value != kPerThreadHandle) return streams_.at(handle);
  StreamPtr& own = thread.own_streams[thread.device];
  if (!own) own = make(thread.device, ++count_, true);
  return own;
}

StreamPtr Streams::use(Call& call, Handle handle, rules::Breach breach) {
  StreamPtr stream = find(call.thread(), handle);
  model_.check_device(stream->device());
  if (stream->is_legacy()) model_.captures.check_legacy_use(call, *stream, breach);
  return stream;
}

void Streams::enqueue(Call& call, Stream& stream, WorkPtr work) {
  check_polled(call, stream);
  if (stream.position.capture) return Captures::add(stream, std::move(work));
  model_.captures.note_eager_work(call, work->label->op, stream);
  submit(call, stream, {std::move(work)});
}

void Streams::check_polled(Call& call, Stream& stream) {
  const CallSite* collective = std::exchange(stream.unpolled_collective, nullptr);
  if (collective == nullptr) return;
  model_.reporter.report(Finding{
      stream.position.capture ? "escaped-work" : "collective-order",
      concat(call.name(), " used ", stream.name(), " while a non-blocking communicator may not ",
             "have enqueued its collective there yet; poll ncclCommGetAsyncError to ncclSuccess "
             "first"),
      {{"called", call.site()}, {"collective issued by", collective}}});
}

std::vector<MarkPtr> Streams::implicit_waits(const Stream& stream) {
  Device& device = devices_[stream.device()];
  std::vector<MarkPtr> marks;
  if (stream.is_legacy()) {
    std::erase_if(device.ahead_of_legacy, [](const auto& end) { return end.second->seen_by_host; });
    for (const auto& [number, mark] : device.ahead_of_legacy) marks.push_back(mark);
  } else if (stream.blocking && device.legacy->lane->last) {
    marks.push_back(device.legacy->lane->last);
  }
  return marks;
}

void Streams::submit(Call& call, Stream& stream, Job job) {
  std::ranges::move(implicit_waits(stream), std::back_inserter(job.after));
  submit(call, stream.lane, std::move(job));
  std::map<int, MarkPtr>& ahead = devices_[stream.device()].ahead_of_legacy;
  if (stream.is_legacy()) ahead.clear();
  if (stream.blocking) ahead[stream.lane->name.number] = stream.lane->last;
}

void Streams::submit(Call& call, const LanePtr& lane, Job job) {
  if (job.work) {
    if (job.work->on_issue) job.work->on_issue(call, job);
    model_.checker.check_issue(*job.work, job.replayed_at);
  }
  model_.scheduler.submit(lane, std::move(job));
}

std::vector<MarkPtr> Streams::ends_of(const Stream& stream) {
  std::vector<MarkPtr> marks = implicit_waits(stream);
  if (stream.lane->last) marks.push_back(stream.lane->last);
  return marks;
}

StreamPtr Streams::use_to_wait(Call& call, Handle handle) {
  StreamPtr stream = use(call, handle);
  model_.captures.check_not_captured(call, *stream);
  model_.captures.check_unsafe_call(call);
  return stream;
}

void Streams::synchronize(Call& call, Handle handle) {
  const StreamPtr stream = use_to_wait(call, handle);
  check_polled(call, *stream);
  finish(call, *stream);
}

bool Streams::query(Call& call, Handle handle) {
  const StreamPtr stream = use_to_wait(call, handle);
  if (!model_.waiting.poll_marks(call, ends_of(*stream), [&] { return stream->name(); }))
    return false;
  finish(call, *stream);
  return true;
}

void Streams::finish(Call& call, Stream& stream) {
  model_.waiting.for_marks(call, ends_of(stream), [&] { return stream.name(); });
  model_.check_device(stream.device());
  if (const Fault& fault = *stream.lane->fault) refuse(Status::LaunchFailure, *fault);
}

void Streams::finish_device(Call& call, int device) {
  model_.waiting.for_marks(call, model_.scheduler.marks_on(device),
                           [&] { return concat("all the work on device ", device); });
}

}  // namespace draftgraph::mock
