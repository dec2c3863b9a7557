#include "engine/job_queue.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/clock.hpp"
#include "core/words.hpp"
#include "draftgraph/internal/fail.hpp"
#include "engine/ring_push.hpp"
#include "memory/packing.hpp"
#include "rows/token_rows.hpp"

namespace draftgraph {
namespace {

constexpr std::size_t kWordBytes = sizeof(std::uint32_t);  // of every value but the marks
constexpr std::size_t kMarkBytes = sizeof(std::uint64_t);
constexpr std::size_t kMarks = static_cast<std::size_t>(Mark::Ended) + 1;

std::size_t report_bytes(int max_batch, const DraftOutputs& drafts) {
  const int words = drafts.tokens.columns + drafts.confidences.columns + drafts.faults.columns;
  return round_up(kMarks * kMarkBytes + kWordBytes * (max_batch + 1) +
                      max_batch * (sizeof(kernels::Verdict) + kWordBytes * words),
                  kMarkBytes);
}

// In one piece, so that one copy moves it.
JobReport lay_out_report(const Buffer& memory, int max_batch, const DraftOutputs& drafts) {
  std::size_t used = 0;
  const auto take = [&](std::size_t bytes) {
    return memory.slice(std::exchange(used, used + bytes), bytes);
  };
  const auto like = [&](const Matrix& matrix) {
    return Matrix{take(kWordBytes * max_batch * matrix.columns), matrix.dtype, max_batch,
                  matrix.columns, matrix.columns};
  };
  return {take(kMarks * kMarkBytes),
          take(kWordBytes * (max_batch + 1)),
          {take(sizeof(kernels::Verdict) * max_batch), like(drafts.tokens),
           like(drafts.confidences), like(drafts.faults)}};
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
                     row_of<float>(report.confidences, row), verdict.accepted,
                     report.drafts.columns};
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

DeviceTimes read_times(const Buffer& marks, bool has_prompts, bool has_drafts) {
  const auto between = [times = marks.data<std::int64_t>()](Mark first, Mark second) {
    return 1e-6 *
           static_cast<double>(times[static_cast<int>(second)] - times[static_cast<int>(first)]);
  };
  if (has_prompts) {
    return {.prefill = between(Mark::Drafted, Mark::Ended),
            .draft = has_drafts ? between(Mark::Began, Mark::Drafted) : 0};
  }
  return {.draft = between(Mark::Began, Mark::Drafted),
          .verify = between(Mark::Drafted, Mark::Verified),
          .accept = between(Mark::Verified, Mark::Accepted),
          .insert = between(Mark::Accepted, Mark::Ended)};
}

}  // namespace

JobQueue::JobQueue(Rank& rank, int max_batch, const DraftOutputs& drafts)
    : rank_(rank),
      max_batch_(max_batch),
      entry_words_(rank.allocate(2 * kWordBytes * max_batch)),
      report_memory_(rank.allocate(report_bytes(max_batch, drafts))),
      report_(lay_out_report(report_memory_, max_batch, drafts)),
      ring_(rank.allocate(kMostUnreadJobs * report_memory_.size(), MemoryKind::Pinned)),
      next_place_(rank.allocate(sizeof(std::uint32_t))) {
  const std::size_t bytes = report_memory_.size();
  for (int place = 0; place < kMostUnreadJobs; ++place) {
    places_.push_back({lay_out_report(ring_.slice(place * bytes, bytes), max_batch, drafts),
                       Event(rank.driver(), rank.device()), Event(rank.driver(), rank.device())});
  }
  rank.prime([&](Recorder& recorder) {
    kernels::change_words(recorder, entry_words_, std::array{kernels::WordChange{}});
  });
}

Buffer JobQueue::open(Recorder& recorder, const Buffer& states, int batch) const {
  mark(recorder, Mark::Began);
  return gather(recorder, states, batch);
}

Buffer JobQueue::gather(Recorder& recorder, const Buffer& states, int batch) const {
  return kernels::gather_sequences(recorder, states, entry_words_, batch,
                                   entry_words_.slice(kWordBytes * max_batch_, kWordBytes * batch));
}

void JobQueue::mark(Recorder& recorder, Mark moment) const {
  kernels::mark_time(
      recorder, report_.marks.slice(static_cast<std::size_t>(moment) * kMarkBytes, kMarkBytes));
}

// A kernel rather than a copy after the graph, which would hand over to a copy engine and back
// between every two jobs.
void JobQueue::publish(Recorder& recorder) const {
  mark(recorder, Mark::Ended);
  Launch launch{.name = "publish_report", .variant = "ring push"};
  const RingPush push{launch.reads<std::uint32_t>(report_memory_),
                      launch.writes<std::uint32_t>(ring_),
                      launch.writes<std::uint32_t>(next_place_), report_memory_.size() / kWordBytes,
                      kMostUnreadJobs};
  if constexpr (kernels::kHasCuda) launch.gpu = ring_push_on_gpu(push);
  launch.cpu = {Compute{[push] {
    std::copy_n(push.from, push.words, push.ring + *push.next * push.words);
    *push.next = (*push.next + 1) % push.places;
  }}};
  recorder.launch(launch);
}

void JobQueue::begin(const Job& job, int rows, bool is_ragged) {
  if (begun_ - taken_ == kMostUnreadJobs)
    fail(ErrorCode::Misuse, kMostUnreadJobs, " jobs are unread already");
  Place& place = places_[begun_ % kMostUnreadJobs];
  place.entries = static_cast<int>(job.entries.size());
  place.draws = job.draws();
  place.rows = rows;
  place.prompt_rows = job.prompt_rows();
  place.is_ragged = is_ragged;
  if (!has_entries(job)) {
    std::vector<std::int32_t> words(entry_words_.size() / kWordBytes, kPaddingSlot);
    for (int entry = 0; entry < place.entries; ++entry) {
      words[entry] = job.entries[entry].slot;
      words[max_batch_ + entry] = job.entries[entry].end;
    }
    Recorder recorder(rank_);
    kernels::write_words(recorder, entry_words_, std::as_bytes(std::span(words)));
    entries_ = job.entries;
  }
  if (timed_) rank_.driver()->record_event(rank_.stream(), place.began.view());
}

void JobQueue::end(int graphs) {
  Place& place = places_[begun_++ % kMostUnreadJobs];
  place.graphs = graphs;
  rank_.driver()->record_event(rank_.stream(), place.ended.view());
}

JobResult JobQueue::take() {
  const Place& place = places_[taken_++ % kMostUnreadJobs];
  rank_.synchronize(place.ended);
  const bool has_prompts = place.prompt_rows > 0;
  const bool has_drafts = place.entries > 0 && !report_.round.drafts.empty();
  if (timed_ && !has_prompts)
    last_round_ms_ = rank_.driver()->elapsed_ms(place.began.view(), place.ended.view());
  JobResult result{{},
                   read_times(place.report.marks, has_prompts, has_drafts),
                   place.rows,
                   place.prompt_rows,
                   place.graphs};
  result.outcomes.reserve(place.entries + place.draws);
  const std::int32_t* first_rows = place.report.first_rows.data<std::int32_t>();
  for (int entry = 0; entry < place.entries + place.draws; ++entry) {
    std::optional<Round>& round =
        result.outcomes.emplace_back(read_outcome(place.report.round, entry, entry < place.entries))
            .round;
    if (round && place.is_ragged) round->verified = first_rows[entry + 1] - first_rows[entry] - 1;
  }
  return result;
}

void JobQueue::clear() {
  rank_.upload(next_place_, std::array<std::byte, sizeof(std::uint32_t)>{});
  begun_ = taken_ = 0;
  entries_.reset();
}

}  // namespace draftgraph
