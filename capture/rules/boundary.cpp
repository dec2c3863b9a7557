#include "rules/boundary.hpp"

#include <algorithm>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::rules {

Verdict wait_for_event(const OpRecord& wait, std::uint64_t capture, const EventRecord& event) {
  if (event.capture == capture) return {};
  const char* fault = "was recorded in another capture; record it in this one";
  if (event.capture == 0) {
    fault = "was not recorded in this capture; wait for it before the capture, and each replay";
  } else if (capture == 0) {
    fault = "was last recorded in a capture, so no replay signals it; record it after the replay";
  }
  return Finding{"capture-boundary", concat("rank ", wait.rank, ": ", name_of(wait.stream),
                                            " cannot wait for ", event.name, ", which ", fault)};
}

void Boundary::launched(StreamView stream, std::string_view op) {
  const auto fork = forks_.find(stream.handle);
  if (fork == forks_.end()) return;
  fork->second.last_op = op;
  ++follows_[stream.handle][stream.handle];
}

void Boundary::recorded(StreamView stream, EventRecord& event) {
  event.capture = capture_;
  event.follows = follows_[stream.handle];
}

void Boundary::waited(const OpRecord& wait, const EventRecord& event) {
  if (wait.capture.id == 0) forks_[wait.stream.handle] = {wait.stream, event.name};
  LaunchCounts& follows = follows_[wait.stream.handle];
  for (const auto& [stream, count] : event.follows) {
    follows[stream] = std::max(follows[stream], count);
  }
}

// A fork that did no work need not be joined.
Verdict Boundary::end(int rank) const {
  const auto count = [&](void* at, void* of) -> std::uint64_t {
    return follows_.contains(at) && follows_.at(at).contains(of) ? follows_.at(at).at(of) : 0;
  };
  for (const auto& [handle, fork] : forks_) {
    if (count(origin_.handle, handle) == count(handle, handle)) continue;
    return Finding{
        "capture-boundary",
        concat("rank ", rank, ": ", name_of(fork.stream), ", forked by ", fork.event,
               ", was never joined after '", fork.last_op, "'; record an event on it, and have ",
               name_of(origin_), " wait for that")};
  }
  return {};
}

}  // namespace draftgraph::rules
