#include "check/refusals.hpp"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <utility>

#include "draftgraph/internal/fail.hpp"
#include "rules/wording.hpp"

namespace draftgraph::check {
namespace {

namespace wording = rules::wording;
using rules::Breach;
using rules::Verdict;
using Captures = std::vector<Capture*>;

class Refusal {
 public:
  Refusal(Observation& observation, OpenCaptures& captures)
      : observation_(observation),
        call_(observation.call()),
        captures_(captures),
        of_stream_(captures.of_stream(call_)) {}

  Verdict explain() {
    const bool is_edge = call_.action == Action::BeginCapture || call_.action == Action::EndCapture;
    if (is_edge && call_.result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
      return used_legacy_stream(Breach::Boundary);
    }
    if (call_.action == Action::EndCapture) return failed_end();
    if (call_.action == Action::BeginCapture) {
      if (Verdict verdict = failed_begin()) return verdict;
    }
    if (call_.result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) return found_invalid(of_stream_);
    if (call_.event != 0) {
      if (Verdict verdict = misused_event()) return verdict;
    }
    if (call_.result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
      return used_legacy_stream(could_be_captured() ? Breach::LegacyWork : Breach::UnsafeCall);
    }
    if (is_capture_error(call_.result)) return unsafe_call();
    return other_error();
  }

 private:
  Stream& stream() { return captures_.objects().stream_of(call_); }

  template <typename Predicate>
  Captures open_where(const Predicate& matches) {
    Captures matching;
    for (auto& [id, capture] : captures_.all()) {
      if (matches(capture)) matching.push_back(&capture);
    }
    return matching;
  }

  // Of the captures that the call spoiled, the finding names the thread's own if it can.
  rules::Finding blame(Breach breach, Captures spoiled, std::string_view what,
                       rules::Place also = {}) {
    std::erase(spoiled, nullptr);
    CaptureId named = spoiled.empty() ? 0 : spoiled.front()->id;
    for (Capture* capture : spoiled) {
      capture->has_culprit = true;
      if (capture->thread == call_.thread) named = capture->id;
    }
    rules::Finding finding = captures_.rules().refused(observation_.record(), breach, named, what);
    finding.places.push_back(also);
    return finding;
  }

  Verdict failed_begin() {
    if (stream().is_legacy()) return blame(Breach::Boundary, {}, wording::kCapturedLegacy);
    if (call_.result != CUDA_ERROR_ILLEGAL_STATE) return {};
    return blame(Breach::Boundary, {}, wording::began_again(stream().name()));
  }

  Verdict failed_end() {
    if (of_stream_ == nullptr) {
      if (call_.result != CUDA_ERROR_ILLEGAL_STATE) return {};
      return blame(Breach::Boundary, {}, wording::ended_nothing(stream().name()));
    }
    if (stream().number != of_stream_->origin) {
      return blame(Breach::Boundary, {of_stream_}, wording::ended_fork(stream().name()));
    }
    Verdict verdict = why_it_gave_no_graph(*of_stream_);
    if (call_.stream_state == StreamState::Eager) captures_.close(of_stream_->id);
    return verdict;
  }

  Verdict why_it_gave_no_graph(Capture& capture) {
    if (call_.result == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD) {
      return blame(Breach::UnsafeCall, {&capture}, wording::kCalled);
    }
    if (call_.result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
      for (const auto& [number, fork] : capture.forks) {
        if (stream().follows[number] == fork.work_count) continue;
        return blame(Breach::Boundary, {&capture},
                     wording::left_unjoined(fork.history, fork.last_op),
                     {"forked by", fork.forked_at});
      }
      return blame(Breach::Boundary, {&capture}, "found work that was never joined");
    }
    if (capture.has_culprit) return {};
    if (call_.result != CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) {
      return blame(Breach::Boundary, {&capture}, failure());
    }
    return found_invalid(&capture);
  }

  // Usually only an echo. It cannot wait for the capture's end: programs exit at their first error.
  Verdict found_invalid(Capture* capture) {
    if (capture == nullptr || std::exchange(capture->has_culprit, true)) return {};
    if (capture->suspect) return capture->suspect;
    return blame(Breach::Boundary, {capture}, "reported an invalidation whose cause was not seen");
  }

  Verdict misused_event() {
    const Event& event = captures_.objects().event_of(call_);
    Capture* of_event = captures_.find(event.capture);
    const rules::Place recorded{"recorded by", event.recorded_at};
    const bool waits = call_.action == Action::WaitForEvent;
    const auto cross = [&](wording::Recorded where) {
      return blame(Breach::Boundary, {of_stream_, of_event},
                   wording::crossed(stream().name(), event.name(), where), recorded);
    };
    if (call_.result == CUDA_ERROR_INVALID_VALUE && event.capture != 0 &&
        call_.action != Action::RecordEvent) {
      if (of_event != nullptr && of_event->has_culprit && of_stream_ == nullptr) return {};
      return blame(Breach::Boundary, {of_stream_},
                   wording::used_left_over(waits ? stream().name() : "", event.name()), recorded);
    }
    if (call_.result == CUDA_ERROR_CAPTURED_EVENT) {
      return blame(Breach::UnsafeCall, {of_event}, wording::called_for_event(event.name()),
                   recorded);
    }
    if (!waits) return {};
    if (call_.result == CUDA_ERROR_STREAM_CAPTURE_ISOLATION) {
      return cross(of_event != nullptr ? wording::Recorded::InACapture
                                       : wording::Recorded::Eagerly);
    }
    if (call_.result == CUDA_ERROR_STREAM_CAPTURE_MERGE) {
      return cross(wording::Recorded::InAnotherCapture);
    }
    if (call_.result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT && of_event != nullptr) {
      return cross(wording::Recorded::InACapture);
    }
    return {};
  }

  Captures on_current_device() {
    return open_where([&](const Capture& capture) { return capture.device == call_.device; });
  }

  bool could_be_captured() const {
    const bool blocks = call_.op == "copy" && call_.name.find("Async") == std::string::npos;
    return !call_.op.empty() && !blocks;
  }

  Verdict used_legacy_stream(Breach breach) {
    if (call_.action == Action::AskAboutCapture) return {};  // which harms nothing
    return blame(breach, on_current_device(),
                 wording::used(wording::stream(wording::kLegacyStream, call_.device)));
  }

  Verdict unsafe_call() {
    if (of_stream_ != nullptr) {
      return blame(Breach::UnsafeCall, {of_stream_}, wording::called_for_stream(stream().name()));
    }
    Captures forbidding = open_where([&](const Capture& capture) {
      return capture.thread == call_.thread ? capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED
                                            : capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    });
    // Some calls, such as a wait for the device, are refused in every mode.
    if (forbidding.empty() || call_.action == Action::WaitForDevice)
      forbidding = on_current_device();
    return blame(Breach::UnsafeCall, forbidding, wording::kCalled);
  }

  std::string failure() const { return concat("failed with error ", call_.result); }

  // Any error may invalidate a capture; a launch with a bad grid does.
  Verdict other_error() {
    // Libraries get these routinely, when they look for a context or a symbol.
    constexpr std::array kHarmless{CUDA_ERROR_NOT_READY, CUDA_ERROR_NOT_INITIALIZED,
                                   CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_NOT_FOUND};
    if (std::ranges::count(kHarmless, call_.result) > 0) return {};
    if (Verdict verdict = wrong_device()) {
      if (of_stream_ != nullptr) of_stream_->has_culprit = true;
      return verdict;
    }
    if (of_stream_ != nullptr && call_.stream_state == StreamState::Invalidated) {
      if (of_stream_->has_culprit) return {};
      return blame(Breach::UnsafeCall, {of_stream_}, failure());
    }
    for (auto& [id, capture] : captures_.all()) {
      if (capture.suspect) continue;
      capture.suspect =
          captures_.rules().refused(observation_.record(), Breach::UnsafeCall, id, failure());
    }
    return {};
  }

  Verdict wrong_device() {
    if (call_.result != CUDA_ERROR_INVALID_HANDLE || call_.stream == kNoStream) return {};
    if (call_.action == Action::Work && stream().device != call_.device) {
      return rules::misplaced_work(observation_.site(),
                                   wording::launch_from(call_.op, call_.device), stream().name());
    }
    if (call_.action != Action::RecordEvent) return {};
    const Event& event = captures_.objects().event_of(call_);
    if (event.device == stream().device) return {};
    return rules::misplaced_work(observation_.site(), wording::event_of(event.name(), event.device),
                                 stream().name());
  }

  Observation& observation_;
  const DriverCall& call_;
  OpenCaptures& captures_;
  Capture* of_stream_;
};

}  // namespace

bool is_capture_error(int result) {
  return result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
         result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
}

Verdict explain_refusal(Observation& observation, OpenCaptures& captures) {
  return Refusal(observation, captures).explain();
}

}  // namespace draftgraph::check
