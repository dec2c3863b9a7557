// A rank's waits for its device, what it reports when a peer is late, and how it starts again.
#include <algorithm>
#include <atomic>
#include <thread>

#include "collectives/collectives.hpp"
#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "graphs/thread_state.hpp"
#include "ranks/rank_state.hpp"

namespace draftgraph {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Spins at first, as CUDA's own wait does. `give_up` throws to end the wait.
void poll(Rank& rank, EventView event, const std::function<void()>& give_up) {
  const Clock::time_point began = Clock::now();
  Clock::time_point next_look = began + 1ms;
  while (!rank.driver()->has_completed(event)) {
    const Clock::time_point now = Clock::now();
    if (now >= next_look) {
      give_up();
      // It may be waiting for a stalled peer, and must not be blamed in its place.
      if (now - began < 2 * rank.deadlines().device) state_of(rank).rendezvous.heartbeat();
      next_look = now + 1ms;
    }
    if (now - began > 100ms) std::this_thread::sleep_for(100us);
  }
}

// A kernel gives up by itself, and the stream then finishes. NCCL does not, nor a stalled device.
void throw_if_hopeless(Rank& rank) {
  RankState& state = state_of(rank);
  if (state.collectives && state.collectives->is_overdue()) rank.check_status();
  if (const std::optional<Error> failure = state.rendezvous.failure()) throw Error(*failure);
}

EventView mark_stream(Rank& rank) {
  std::optional<Event>& event = state_of(rank).caught_up;
  if (!event) event.emplace(rank.driver(), rank.device());
  rank.driver()->record_event(rank.stream(), event->view());
  return event->view();
}

// Without peers there is nothing to watch for, and the CPU model's waits end by themselves.
bool must_poll(const Rank& rank) { return rank.world_size() > 1 && !rank.device_info().is_virtual; }

// Unlike synchronize(), it goes on through a failure. NCCL's waits end with the grace at the
// latest.
void drain(Rank& rank) {
  if (!must_poll(rank)) return rank.synchronize();
  const auto [host, device, grace] = rank.deadlines();
  const Clock::time_point limit = Clock::now() + host + device + grace;
  poll(rank, mark_stream(rank), [&] {
    state_of(rank).rendezvous.heartbeat();
    if (Clock::now() < limit) return;
    fail(ErrorCode::Timeout, "rank ", rank.index(), ": ", rules::name_of(rank.stream()),
         " is still stalled, so it cannot be reset");
  });
}

// Memory that `holder` stands for, and that keeps it alive.
Buffer tied_to(const std::shared_ptr<void>& holder, const Buffer& buffer) {
  return Buffer::borrow(buffer.data(), buffer.size(), buffer.device(), holder, buffer.kind());
}

}  // namespace

std::optional<Error> status_error(Rank& rank) {
  refuse_if_inherited(*rank.driver());
  RankState& state = state_of(rank);
  const std::shared_ptr<WaitStatus> words = state.status.lock();
  const std::uint32_t status =
      words ? std::atomic_ref(*words->pinned.data<std::uint32_t>()).load() : 0;
  if (status == 0) return state.dropped_step;
  if (status == WaitStatus::kOwnBlocksMissing) {
    return Error(ErrorCode::Timeout,
                 concat("rank ", rank.index(),
                        ": a kernel gave up waiting for its own blocks, so its results are not "
                        "valid; something else was holding the SMs that they need"),
                 rank.index());
  }
  if (status == WaitStatus::kCallsDiffer) {
    return Error(ErrorCode::Misuse,
                 concat("rank ", rank.index(),
                        ": the ranks made calls of different kinds, sizes or sampling settings, so "
                        "their results are "
                        "not valid; reset every rank, and make the same calls on all "
                        "[rank-mismatch]"));
  }
  const int peer = static_cast<int>(status) - 1;
  // The host may know better why the peer never came: it failed, or was waiting for a third rank.
  std::optional<Error> known = state.rendezvous.failure();
  if (known && known->code() == ErrorCode::PeerFailure) return known;
  if (known && known->code() == ErrorCode::Timeout) {
    const int culprit = known->culprit().value_or(peer);
    if (culprit != peer && culprit != rank.index()) return known;
  }
  return Error(ErrorCode::Timeout,
               concat("rank ", rank.index(), " waited up to ", rank.deadlines().device.count(),
                      " ms on the device for rank ", peer, ", so its results on device ",
                      rank.device(), " are not valid; once that rank is back, reset every rank"),
               peer);
}

void keep_promise(Rank& rank, const StepSummary& step, const std::function<void()>& launch) {
  try {
    launch();
  } catch (...) {
    if (rank.world_size() == 1 || !step.has_exchanges()) throw;
    RankState& state = state_of(rank);
    state.dropped_step.emplace(ErrorCode::PeerFailure,
                               concat(blame_on(rank.index()).what(),
                                      "; its peers have launched that step, so reset every rank"),
                               rank.index());
    if (step.uses_nccl()) state.collectives->abort();  // nothing takes a collective back
    throw;
  }
}

void Rank::synchronize() {
  refuse_if_inherited(*driver());
  refuse_during_capture("synchronizing");
  if (must_poll(*this)) {
    poll(*this, mark_stream(*this), [&] { throw_if_hopeless(*this); });
  } else {
    driver()->synchronize(stream());
  }
  state_->rendezvous.heartbeat();
}

void Rank::synchronize(const Event& event) {
  refuse_if_inherited(*driver());
  refuse_during_capture("synchronizing");
  if (must_poll(*this)) return poll(*this, event.view(), [&] { throw_if_hopeless(*this); });
  driver()->synchronize_event(event.view());
}

WaitStatus wait_status(Rank& rank) {
  std::shared_ptr<WaitStatus> words = state_of(rank).status.lock();
  if (!words) {
    words = std::make_shared<WaitStatus>();
    words->pinned = rank.allocate(sizeof(std::uint32_t), MemoryKind::Pinned);
    words->on_device = rank.allocate(sizeof(std::uint32_t));
    state_of(rank).status = words;
  }
  return {tied_to(words, words->pinned), tied_to(words, words->on_device)};
}

void Rank::check_status() {
  if (const std::optional<Error> error = status_error(*this)) throw Error(*error);
}

Buffer allocate_resettable(Rank& rank, std::size_t bytes) {
  const auto holder = std::make_shared<Buffer>(rank.allocate(bytes));
  std::erase_if(state_of(rank).resettable, [](const auto& each) { return each.expired(); });
  state_of(rank).resettable.push_back(holder);
  return tied_to(holder, *holder);
}

void Rank::reset() {
  refuse_during_capture("a reset");
  // A peer that has not noticed the failure learns of it here, throws, and then comes back.
  const Message resetting{.choice = "to reset", .failure = status_error(*this)};
  const auto is_resetting = [&](const Message& each) { return each.choice == resetting.choice; };
  while (!std::ranges::all_of(state_->rendezvous.start_afresh(resetting), is_resetting)) {
  }

  const auto check_nccl = [&] {
    if (state_->collectives) state_->collectives->check_usable();
  };
  // Once one rank has aborted, the others need not wait out the grace.
  if (const std::optional<Error> aborted = try_together(*this, "to check NCCL", check_nccl)) {
    state_->collectives->abort();
    throw Error(*aborted);
  }
  // Nothing is cleared until no peer's kernel can write to it any more.
  together("to drain the stream", [&] {
    drain(*this);
    check_nccl();
  });
  together("to clear the status", [&] {
    std::vector<Buffer> cleared;
    if (const auto words = state_->status.lock()) cleared = {words->pinned, words->on_device};
    for (const std::weak_ptr<Buffer>& each : state_->resettable) {
      if (const auto buffer = each.lock()) cleared.push_back(*buffer);
    }
    for (const Buffer& buffer : cleared) {
      if (!buffer.empty()) driver()->zero(stream(), buffer.data(), buffer.size());
    }
    if (state_->collectives) state_->collectives->reset();
    state_->dropped_step.reset();
    drain(*this);
  });
}

}  // namespace draftgraph
