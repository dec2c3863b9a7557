#include "rules/rules.hpp"

#include <algorithm>

#include "draftgraph/error.hpp"

namespace draftgraph::rules {
namespace {

std::string describe(std::span<const int> ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t i = 0; i < ranks.size(); ++i) text += concat(i == 0 ? "" : ", ", ranks[i]);
  return text;
}

template <typename... Parts>
Finding about(const LaunchRecord& record, std::string_view rule, const Parts&... parts) {
  return {rule, concat("rank ", record.rank, ": ", parts...)};
}

}  // namespace

Verdict graph_for_rank(int rank, int rank_device, int stream_device) {
  if (stream_device == rank_device) return {};
  return Finding{"wrong-device", concat("rank ", rank, ": expected capture on device ", rank_device,
                                        ", but its stream is on device ", stream_device)};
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
  return {};
}

Verdict ThreadRules::launch(const LaunchRecord& record) const {
  if (has_intent() && !std::ranges::is_permutation(record.op_ranks, intent_)) {
    return about(record, "rank-ownership", "rank ownership: '", record.op, "' is for ",
                 describe(record.op_ranks), ", but this thread is capturing ", describe(intent_));
  }
  if (Verdict verdict = check_stream(record)) return verdict;
  if (record.foreign_buffer_device) {
    return about(record, "wrong-device", "'", record.op, "' uses a buffer on device ",
                 *record.foreign_buffer_device, ", but the rank is on device ", record.rank_device);
  }
  if (!record.unprimed_variant.empty()) {
    return about(record, "unprimed", "'", record.op, "' needs '", record.unprimed_variant,
                 "', which is not primed on every rank; prime the step on all of them first");
  }
  return {};
}

Verdict ThreadRules::check_stream(const LaunchRecord& record) const {
  if (record.stream_device != record.rank_device) {
    return about(record, "wrong-device", "expected ", has_intent() ? "capture" : "a stream",
                 " on device ", record.rank_device, ", but '", record.op,
                 "' would go to a stream on device ", record.stream_device);
  }
  if (has_intent() && !record.stream_is_capturing) {
    return about(record, "escaped-work", "expected capture on device ", record.rank_device,
                 ", but the stream for '", record.op,
                 "' is not capturing, so it would run once and be missing from every replay");
  }
  if (!has_intent() && record.stream_is_capturing) {
    return about(record, "undeclared-capture", "the stream for '", record.op,
                 "' is capturing, but this thread declared no intent; use a CaptureContext");
  }
  return {};
}

Verdict ThreadRules::unsafe_call(std::string_view call) const {
  if (!has_intent()) return {};
  return Finding{"unsafe-call", concat(call, " is not allowed while this thread is capturing ",
                                       describe(intent_), "; do it before the capture")};
}

}  // namespace draftgraph::rules
