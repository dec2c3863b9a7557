#include "rules/observed.hpp"

#include <algorithm>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::rules {

void ObservedRules::capture_began(CaptureId capture, const CallRecord& call, StreamRecord stream) {
  open_[capture] = {call, std::move(stream)};
}

bool ObservedRules::is_capturing(int thread) const {
  return std::ranges::any_of(
      open_, [&](const auto& entry) { return entry.second.begun.thread == thread; });
}

Verdict ObservedRules::eager_work(const CallRecord& call, std::string_view op,
                                  const StreamRecord& stream) const {
  const Capture* meant = nullptr;
  for (const auto& [id, capture] : open_) {
    if (capture.begun.thread != call.thread) continue;
    // This is how a library, such as NCCL, steps out of its caller's capture to set itself up.
    if (call.relaxed && !capture.begun.relaxed) continue;
    if (meant == nullptr || capture.stream.device == stream.device) meant = &capture;
  }
  if (meant == nullptr) return {};
  const bool same_device = meant->stream.device == stream.device;
  return Finding{
      same_device ? "escaped-work" : "wrong-device",
      concat("'", op, "' went to ", stream.name, " while this thread was capturing ",
             meant->stream.name, ", so it runs once now and is missing from every replay; ",
             same_device ? "send it to the capturing stream, or fork to this one with an event"
                         : "begin the capture on a stream of the device that does the work"),
      {{"sent by", call.site}, {"capture begun by", meant->begun.site}}};
}

Finding ObservedRules::refused(const CallRecord& call, Breach breach, CaptureId capture,
                               std::string_view what) const {
  Finding finding{"capture-boundary", concat(call.site->call, " ", what), {{"called", call.site}}};
  const auto found = open_.find(capture);
  if (found == open_.end()) return finding;
  const auto& [begun, stream] = found->second;
  finding.places.push_back({"capture begun by", begun.site});
  if (breach == Breach::Boundary) {
    finding.message += concat(", in the capture of ", stream.name);
  } else if (begun.thread != call.thread) {
    finding.rule = "foreign-thread";
    finding.message += concat(
        " on thread ", call.thread, " while thread ", begun.thread, " was capturing ", stream.name,
        "; capture a non-blocking stream in thread-local mode, and keep other "
        "threads away from it and from device-wide waits");
  } else {
    const bool is_work = breach == Breach::LegacyWork;
    finding.rule = is_work ? "escaped-work" : "unsafe-call";
    finding.message += concat(" while this thread was capturing ", stream.name, "; ",
                              is_work ? "send the work to the capturing stream"
                                      : "make the call before or after the capture");
  }
  return finding;
}

Finding misplaced_work(const CallSite* site, std::string_view what, std::string_view stream) {
  return {"wrong-device",
          concat(what, " cannot go to ", stream, "; use a stream of its own device"),
          {{"called", site}}};
}

}  // namespace draftgraph::rules
