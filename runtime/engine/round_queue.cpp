#include "engine/round_queue.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "draftgraph/error.hpp"
#include "engine/ring_push.hpp"

namespace draftgraph {
namespace {

constexpr std::size_t kWordBytes = sizeof(std::uint32_t);  // of every value in a report

std::size_t report_bytes(int max_batch, const DraftOutputs& drafts) {
  const int words = drafts.tokens.columns + drafts.confidences.columns + drafts.faults.columns;
  return max_batch * (sizeof(kernels::Verdict) + kWordBytes * words);
}

// In one piece, so that one copy moves it.
kernels::RoundRecord lay_out_report(const Buffer& memory, int max_batch,
                                    const DraftOutputs& drafts) {
  std::size_t used = 0;
  const auto take = [&](std::size_t bytes_each) {
    return memory.slice(std::exchange(used, used + max_batch * bytes_each), max_batch * bytes_each);
  };
  const auto like = [&](const Matrix& matrix) {
    return Matrix{take(kWordBytes * matrix.columns), matrix.dtype, max_batch, matrix.columns,
                  matrix.columns};
  };
  return {take(sizeof(kernels::Verdict)), like(drafts.tokens), like(drafts.confidences),
          like(drafts.faults)};
}

template <typename T>
std::vector<T> row_of(const Matrix& matrix, int row) {
  const T* first = matrix.buffer.data<T>() + std::ptrdiff_t{row} * matrix.stride;
  return {first, first + matrix.columns};
}

Outcome read_outcome(const kernels::RoundRecord& report, int row, bool with_round) {
  const kernels::Verdict verdict = report.verdicts.data<kernels::Verdict>()[row];
  Outcome outcome{.token = verdict.token};
  if (with_round) {
    outcome.round = {row_of<std::int32_t>(report.drafts, row),
                     row_of<float>(report.confidences, row), verdict.accepted};
    const auto is_fault = [](DraftFault fault) { return fault != DraftFault::None; };
    const auto is_nan = [](float value) { return std::isnan(value); };
    if (std::ranges::any_of(row_of<DraftFault>(report.invalid_drafts, row), is_fault) ||
        std::ranges::any_of(outcome.round->confidences, is_nan)) {
      outcome.failure = Finish::InvalidDraft;
    }
  }
  if (verdict.fault == DraftFault::Proposal) outcome.failure = Finish::InvalidDraft;
  if (verdict.fault == DraftFault::Logits) outcome.failure = Finish::InvalidTarget;
  return outcome;
}

}  // namespace

RoundQueue::RoundQueue(Rank& rank, int max_batch, const DraftOutputs& drafts, bool timed)
    : rank_(rank),
      timed_(timed),
      plan_(rank.allocate(max_batch * sizeof(std::int32_t))),
      report_memory_(rank.allocate(report_bytes(max_batch, drafts))),
      report_(lay_out_report(report_memory_, max_batch, drafts)),
      ring_(rank.allocate(kDepth * report_memory_.size(), MemoryKind::Pinned)),
      next_place_(rank.allocate(sizeof(std::uint32_t))) {
  const std::size_t bytes = report_memory_.size();
  for (int place = 0; place < kDepth; ++place) {
    places_.push_back({rank.allocate(plan_.size(), MemoryKind::Pinned),
                       lay_out_report(ring_.slice(place * bytes, bytes), max_batch, drafts),
                       Event(rank.driver(), rank.device()), Event(rank.driver(), rank.device())});
  }
}

// A kernel rather than a copy after the graph, which would hand over to a copy engine and back
// between every two rounds.
void RoundQueue::publish(Recorder& recorder) const {
  Launch launch{.name = "publish_report", .variant = "ring push"};
  const RingPush push{
      launch.reads<std::uint32_t>(report_memory_), launch.writes<std::uint32_t>(ring_),
      launch.writes<std::uint32_t>(next_place_), report_memory_.size() / kWordBytes, kDepth};
  if constexpr (kernels::kHasCuda) launch.gpu = ring_push_on_gpu(push);
  launch.cpu = {Compute{[push] {
    std::copy_n(push.from, push.words, push.ring + *push.next * push.words);
    *push.next = (*push.next + 1) % push.places;
  }}};
  recorder.launch(launch);
}

void RoundQueue::begin(std::span<const std::int32_t> slots) {
  if (begun_ - taken_ == kDepth) fail(ErrorCode::Misuse, kDepth, " rounds are unread already");
  Place& place = places_[begun_ % kDepth];
  place.requests = static_cast<int>(slots.size());
  if (!std::ranges::equal(slots, planned_)) {
    // This copy waits for the round before it. Ranks on one card share a copy engine, so it must
    // not get ahead of a peer's copy for that round.
    if (begun_ > taken_) rank_.barrier();
    const std::span staged(place.staged_plan.data<std::int32_t>(),
                           plan_.size() / sizeof(std::int32_t));
    std::ranges::fill(staged, kPaddingSlot);
    std::ranges::copy(slots, staged.begin());
    rank_.driver()->copy(rank_.stream(), plan_.data(), staged.data(), plan_.size());
    planned_.assign(slots.begin(), slots.end());
  }
  if (timed_) rank_.driver()->record_event(rank_.stream(), place.began.view());
}

void RoundQueue::end() {
  rank_.driver()->record_event(rank_.stream(), places_[begun_++ % kDepth].ended.view());
}

const RoundQueue::Place& RoundQueue::wait_for_oldest() {
  const Place& place = places_[taken_++ % kDepth];
  rank_.synchronize(place.ended);
  return place;
}

std::vector<Outcome> RoundQueue::take_round() {
  const Place& place = wait_for_oldest();
  if (timed_) last_round_ms_ = rank_.driver()->elapsed_ms(place.began.view(), place.ended.view());
  std::vector<Outcome> outcomes;
  outcomes.reserve(place.requests);
  for (int row = 0; row < place.requests; ++row) {
    outcomes.push_back(read_outcome(place.report, row, true));
  }
  return outcomes;
}

void RoundQueue::clear() {
  rank_.upload(next_place_, std::array<std::byte, sizeof(std::uint32_t)>{});
  begun_ = taken_ = 0;
  planned_.clear();
}

Outcome RoundQueue::take_prefill() { return read_outcome(wait_for_oldest().report, 0, false); }

}  // namespace draftgraph
