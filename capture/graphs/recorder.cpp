#include "draftgraph/recorder.hpp"

#include <algorithm>
#include <utility>

#include "collectives/collectives.hpp"
#include "draftgraph/internal/buffer_origin.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"
#include "graphs/thread_state.hpp"
#include "ranks/rank_state.hpp"

namespace draftgraph {
namespace {

using rules::BufferFault;

BufferFault::Kind fault_of(const Access& access, const RankState& state) {
  using enum BufferFault::Kind;
  const auto& [buffer, mode] = access;
  if (buffer.empty()) return mode == AccessMode::Exchange ? NeverFilled : None;
  if (buffer.device() != state.setup.device && buffer.kind() == MemoryKind::Device) {
    if (mode != AccessMode::Exchange) return OtherDevice;
    if (!state.mapped_devices.contains(buffer.device())) return Unmapped;
  }
  if (buffer.kind() == MemoryKind::Pageable) return Pageable;
  if (buffer.is_asleep()) return Asleep;
  const auto& lender = BufferOrigin::lender(buffer);
  if (lender && lender->expired()) return Released;
  const std::uint64_t step = BufferOrigin::step(buffer);
  return step == 0 || state.scratch.is_open(step) ? None : OtherStep;
}

BufferFault first_buffer_fault(const Launch& launch, const RankState& state) {
  for (const Access& access : launch.accesses) {
    const BufferFault::Kind kind = fault_of(access, state);
    if (kind != BufferFault::Kind::None) return {kind, access.buffer.device()};
  }
  return {};
}

rules::Priming priming_of(const Launch& launch, StreamView stream, const RankState& state) {
  if (state.priming || launch.variant.empty()) return rules::Priming::Done;
  const auto found = state.primed.find(launch.variant);
  if (found == state.primed.end() || !found->second.everywhere) {
    return rules::Priming::NotOnEveryRank;
  }
  return std::ranges::count(found->second.streams, stream.handle) > 0
             ? rules::Priming::Done
             : rules::Priming::OnAnotherStream;
}

rules::OpRecord describe(const Rank& rank, StreamView stream, std::string_view op) {
  return {op, rank.index(), rank.device(), stream, rank.driver()->capture_state(stream)};
}

// The capture that this thread has open for the rank, or null.
OpenCapture* open_capture(const Rank& rank) {
  std::map<int, OpenCapture>& captures = this_thread_state().captures;
  const auto found = captures.find(rank.index());
  return found == captures.end() ? nullptr : &found->second;
}

}  // namespace

ScratchScope::ScratchScope(Rank& rank) : rank_(rank), mark_(state_of(rank).scratch.mark()) {}

ScratchScope::~ScratchScope() { state_of(rank_).scratch.rewind(mark_); }

Recorder::Recorder(Rank& rank) : Recorder(rank, rank.stream()) {}

Recorder::Recorder(Rank& rank, StreamView stream) : rank_(rank), stream_(stream), scratch_(rank) {
  refuse_if_inherited(*rank.driver());
  state_of(rank).scratch.open_step();
}

Recorder::~Recorder() {
  if (has_launched_eagerly_) rank_.driver()->mark_launches(stream_);
  state_of(rank_).scratch.close_step();
}

void Recorder::launch(const Launch& launch) {
  const int index = rank_.index();
  failing_the_capture([&] { submit(launch, check(launch, std::span(&index, 1))); });
}

void Recorder::launch(const std::string& name, std::vector<Access> buffers,
                      std::function<void(StreamView)> enqueue) {
  // An empty variant would need no priming.
  launch({name, "user's " + name, std::move(buffers), {std::move(enqueue)}});
}

void Recorder::expect_op(const std::string& name) const {
  const int index = rank_.index();
  failing_the_capture([&] { check({.name = name}, std::span(&index, 1)); });
}

void Recorder::launch_each(std::span<Recorder* const> recorders, std::span<const Launch> launches) {
  failing_the_capture([&] {
    if (recorders.size() != launches.size()) {
      fail(ErrorCode::Misuse, launches.size(), " launches for ", recorders.size(), " ranks");
    }
    std::vector<int> ranks;
    for (const Recorder* recorder : recorders) ranks.push_back(recorder->rank_.index());
    std::vector<CaptureState> before(launches.size());
    for (std::size_t i = 0; i < launches.size(); ++i) {
      before[i] = recorders[i]->check(launches[i], ranks);
    }
    for (std::size_t i = 0; i < launches.size(); ++i) recorders[i]->submit(launches[i], before[i]);
  });
}

void Recorder::record(const Event& event) {
  failing_the_capture([&] {
    EventState& state = *event.state_;
    const std::string op = "recording " + state.name;
    enforce(this_thread_state().rules.event_call(describe(rank_, stream_, op), false));
    if (Walk* walk = state_of(rank_).walk) {
      walk->recorded.insert(&state);
      return;
    }
    rank_.driver()->record_event(stream_, event.view());
    state.capture = 0;
    if (OpenCapture* capture = open_capture(rank_)) capture->boundary.recorded(stream_, state);
  });
}

void Recorder::wait(const Event& event) {
  failing_the_capture([&] {
    const EventState& state = *event.state_;
    const std::string op = "waiting for " + state.name;
    const rules::OpRecord wait = describe(rank_, stream_, op);
    enforce(this_thread_state().rules.event_call(wait, true));
    if (const Walk* walk = state_of(rank_).walk) {
      if (!walk->recorded.contains(&state)) enforce(rules::wait_for_event(wait, 0, state));
      return;
    }
    OpenCapture* capture = open_capture(rank_);
    enforce(
        rules::wait_for_event(wait, capture != nullptr ? capture->boundary.capture() : 0, state));
    rank_.driver()->wait_event(stream_, event.view());
    if (capture != nullptr) capture->boundary.waited(wait, state);
  });
}

Buffer Recorder::scratch(std::size_t bytes) {
  RankState& state = state_of(rank_);
  return state.scratch.take(bytes, state.priming);
}

CaptureState Recorder::check(const Launch& launch, std::span<const int> op_ranks) const {
  const RankState& state = state_of(rank_);
  const rules::LaunchRecord record{describe(rank_, stream_, launch.name), op_ranks,
                                   first_buffer_fault(launch, state), launch.variant,
                                   priming_of(launch, stream_, state)};
  enforce(this_thread_state().rules.launch(record));
  if (launch.collective) {
    launch.collective->collectives->check_usable();
    const OpenCapture* capture = open_capture(rank_);
    if (capture != nullptr) enforce(rules::collective(record, capture->boundary.origin()));
    if (state.walk != nullptr) enforce(rules::collective(record, state.walk->stream));
  }
  return record.capture;
}

void Recorder::submit(const Launch& launch, const CaptureState& before) {
  if (const Walk* walk = state_of(rank_).walk) return walk->walker(stream_, launch);
  if (before.id != 0) return submit_captured(launch, before);
  has_launched_eagerly_ = true;
  rank_.driver()->launch(stream_, launch);
}

// The launch's code is opaque, so what it did to the capture can only be seen afterwards.
void Recorder::submit_captured(const Launch& launch, const CaptureState& before) {
  Driver& driver = *rank_.driver();
  const auto judge = [&](std::string_view failure) {
    enforce(rules::captured_launch({launch.name, rank_.index(), rank_.device(), stream_, before},
                                   driver.capture_state(stream_), failure));
  };
  OpenCapture& capture = *open_capture(rank_);
  capture.contents.add(launch);
  try {
    driver.launch(stream_, launch);
  } catch (const std::exception& error) {
    judge(error.what());
    throw;
  }
  judge({});
  capture.boundary.launched(stream_, launch.name);
}

}  // namespace draftgraph
