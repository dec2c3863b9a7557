#include "rules/rules.hpp"

#include <algorithm>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::rules {
namespace {

std::string describe(std::span<const int> ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t i = 0; i < ranks.size(); ++i) text += concat(i == 0 ? "" : ", ", ranks[i]);
  return text;
}

template <typename... Parts>
Finding about(const OpRecord& record, std::string_view rule, const Parts&... parts) {
  return {rule, concat("rank ", record.rank, ": ", parts...)};
}

template <typename... Parts>
Finding about_op(const OpRecord& record, std::string_view rule, const Parts&... parts) {
  return about(record, rule, "'", record.op, "', for ", name_of(record.stream), ", ", parts...);
}

Verdict check_buffers(const LaunchRecord& record) {
  const auto [kind, device] = record.buffer_fault;
  switch (kind) {
    case BufferFault::Kind::None:
      break;
    case BufferFault::Kind::OtherDevice:
      return about_op(record, "wrong-device", "uses a buffer on device ", device,
                      ", but the rank is on device ", record.rank_device,
                      "; allocate it from this rank");
    case BufferFault::Kind::Unmapped:
      return about_op(record, "peer-mapping", "exchanges through memory on device ", device,
                      ", which the rank has not mapped; get the buffer from Rank::share");
    case BufferFault::Kind::NeverFilled:
      return about_op(record, "peer-mapping",
                      "exchanges through an empty buffer, so its table of peers has a gap; fill "
                      "the table from Rank::share first");
    case BufferFault::Kind::Released:
      return about_op(record, "stale-pointer",
                      "uses borrowed memory that has been released; borrow its replacement");
    case BufferFault::Kind::Asleep:
      return about_op(record, "stale-pointer", "uses memory that is asleep; wake it first");
    case BufferFault::Kind::Pageable:
      return about_op(record, "wrong-device",
                      "uses pageable host memory; give it pinned or device memory");
    case BufferFault::Kind::OtherStep:
      return about_op(record, "pool-alias",
                      "uses scratch that another step took, which any step may overwrite; keep "
                      "values between steps in a buffer from Rank::allocate");
  }
  return {};
}

}  // namespace

std::string name_of(StreamView stream) {
  return concat("stream ", stream.handle, " on device ", stream.device);
}

Verdict graph_for_rank(int rank, int rank_device, StreamView stream) {
  if (stream.device == rank_device) return {};
  return Finding{"wrong-device",
                 concat("rank ", rank, ": expected capture on device ", rank_device,
                        ", but its stream is on device ", stream.device, " (stream ", stream.handle,
                        "); capture a stream of the rank's own device")};
}

Verdict captured_launch(const OpRecord& before, const CaptureState& after,
                        std::string_view failure) {
  if (after.invalidated) {
    return about_op(before, "unsafe-call", "made a call that invalidated the capture",
                    failure.empty() ? "" : concat(" (", failure, ")"),
                    "; wait, allocate and free before the capture instead");
  }
  if (!failure.empty() || after.newest != before.capture.newest) return {};
  return about_op(before, "escaped-work",
                  "put nothing on that stream, so any work that it launched elsewhere is missing "
                  "from the graph; use the stream that it is given, or skip a launch with no work");
}

Verdict collective(const OpRecord& record, StreamView steps_stream) {
  if (record.stream.handle == steps_stream.handle) return {};
  return about_op(record, "collective-order", "would run beside the step's other collectives; ",
                  "launch it on ", name_of(steps_stream));
}

Verdict ThreadRules::declare_intent(std::vector<int> ranks) {
  if (has_intent()) {
    return Finding{"nested-intent", concat("nested capture intent: this thread is capturing ",
                                           describe(intent_), "; finish that capture first")};
  }
  std::ranges::sort(ranks);
  if (ranks.empty() || std::ranges::adjacent_find(ranks) != ranks.end()) {
    return Finding{"rank-ownership",
                   "rank ownership: an intent names one or more ranks, each once"};
  }
  intent_ = std::move(ranks);
  captures_.assign(intent_.size(), 0);
  return {};
}

std::size_t ThreadRules::place_of(int rank) const {
  return std::ranges::find(intent_, rank) - intent_.begin();
}

void ThreadRules::expect_capture(int rank, std::uint64_t id) { captures_.at(place_of(rank)) = id; }

Verdict ThreadRules::not_owned(const OpRecord& record, std::span<const int> op_ranks) const {
  return about(record, "rank-ownership", "rank ownership: '", record.op, "', for ",
               name_of(record.stream), ", is for ", describe(op_ranks),
               ", but this thread is capturing ", describe(intent_),
               "; capture exactly the op's ranks");
}

Verdict ThreadRules::launch(const LaunchRecord& record) const {
  if (has_intent() && !std::ranges::is_permutation(record.op_ranks, intent_)) {
    return not_owned(record, record.op_ranks);
  }
  if (Verdict verdict = check_stream(record, false)) return verdict;
  if (Verdict verdict = check_buffers(record)) return verdict;
  if (record.priming == Priming::NotOnEveryRank) {
    return about_op(record, "unprimed", "needs '", record.variant,
                    "', which is not primed on every rank; prime the step on all of them first");
  }
  if (record.priming == Priming::OnAnotherStream && has_intent()) {
    return about_op(record, "unprimed",
                    "was primed only on another stream, and libraries keep state for each; pass "
                    "the capture's stream to Rank::prime");
  }
  return {};
}

Verdict ThreadRules::event_call(const OpRecord& record, bool may_fork) const {
  if (has_intent() && place_of(record.rank) == intent_.size()) {
    return not_owned(record, std::span(&record.rank, 1));
  }
  return check_stream(record, may_fork);
}

Verdict ThreadRules::check_stream(const OpRecord& record, bool may_fork) const {
  if (record.stream.device != record.rank_device) {
    return about(record, "wrong-device", "expected ", has_intent() ? "capture" : "a stream",
                 " on device ", record.rank_device, ", but '", record.op, "' would go to ",
                 name_of(record.stream), "; use a stream of the rank's own device");
  }
  const std::uint64_t capture = record.capture.id;
  if (!has_intent()) {
    if (capture == 0) return {};
    return about_op(record, "undeclared-capture",
                    "would be captured, but this thread declared no intent; use a CaptureContext, "
                    "or adopt the capture");
  }
  if (record.capture.invalidated) {
    return about_op(record, "unsafe-call",
                    "comes after a call that invalidated the capture; look for a wait, an "
                    "allocation or a free since the launch before it");
  }
  if (capture == 0 ? may_fork : capture == captures_[place_of(record.rank)]) return {};
  return about(record, "escaped-work", "expected capture on device ", record.rank_device, ", but '",
               record.op, "' would go to ", name_of(record.stream), ", which is ",
               capture == 0 ? "not capturing" : "in another capture",
               ", and be missing from every replay; use the capturing stream, or fork to this one "
               "with an event");
}

Verdict ThreadRules::unsafe_call(std::string_view call, const StreamView* stream) const {
  if (!has_intent()) return {};
  return Finding{
      "unsafe-call",
      concat(call, " is not allowed while this thread is capturing ", describe(intent_),
             stream != nullptr ? " on " + name_of(*stream) : "", "; do it before the capture")};
}

}  // namespace draftgraph::rules
