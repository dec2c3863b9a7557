#include "execution/waiting.hpp"

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::mock {
namespace {

using std::chrono::steady_clock;

// Only calls wake a waiter. A host function that returns, for one, does not.
constexpr Time kLongestSleep = std::chrono::milliseconds(2);

// Marks stay reached, so each is looked at once.
std::function<bool()> all_reached(std::span<const MarkPtr> marks) {
  return [marks]() mutable {
    while (!marks.empty() && marks.front()->reached) marks = marks.subspan(1);
    return marks.empty();
  };
}

}  // namespace

Waiting::Waiting(Scheduler& scheduler, Reporter& reporter, Time patience)
    : scheduler_(scheduler),
      reporter_(reporter),
      patience_(patience),
      turns_(scheduler, patience) {}

void Waiting::begin_call(Call& call) {
  turns_.note_call();
  TurnOrder::Participant* participant =
      turns_.is_abandoned() ? nullptr : turns_.participant_of(call.thread());
  constexpr int kCallsPerSwitch = 16;
  if (participant != nullptr && scheduler_.choose(kCallsPerSwitch) == 0) {
    turns_.pass(call, *participant, *turns_.choose_ready());
  }
}

Waiting::Waiter Waiting::make_waiter(Call& call, const Awaited& awaited) {
  const TurnOrder::Participant* participant = turns_.participant_of(call.thread());
  return {&awaited,
          participant != nullptr ? "rank " + std::to_string(participant->rank)
                                 : "thread " + std::to_string(call.thread().number),
          call.site(),
          awaited.deadline >= kNever / 2 ? kNever : scheduler_.now() + awaited.deadline};
}

bool Waiting::until(Call& call, const Awaited& awaited) {
  if (awaited.done()) return true;
  const auto waiter = waiters_.insert(waiters_.end(), make_waiter(call, awaited));
  const std::function<bool()> can_resume = [&] {
    return waiter->gave_up || waiter->ends <= scheduler_.now() || awaited.done();
  };
  TurnOrder::Participant* participant = turns_.participant_of(call.thread());
  if (participant != nullptr) participant->can_resume = &can_resume;
  while (!can_resume()) take_one_step(call, turns_.is_abandoned() ? nullptr : participant);
  if (participant != nullptr) participant->can_resume = nullptr;
  const bool gave_up = waiter->gave_up;
  waiters_.erase(waiter);
  scheduler_.note_progress();
  if (gave_up && !awaited.done()) {
    refuse(Status::Deadlock, "it would wait for ever for ", awaited.describe());
  }
  return awaited.done();
}

void Waiting::take_one_step(Call& call, TurnOrder::Participant* participant) {
  TurnOrder::Participant* ready = participant != nullptr ? turns_.choose_ready() : nullptr;
  if ((ready == nullptr || scheduler_.choose(2) == 0) && scheduler_.run_some()) return;
  if (ready != nullptr) return turns_.pass(call, *participant, *ready);

  const bool sees_every_thread = participant != nullptr && !scheduler_.is_running_a_host_function();
  const Time left = standstill_ends(sees_every_thread) - scheduler_.now();
  if (sees_every_thread) {
    scheduler_.pass_time(std::max(left, Time::zero()));
    return end_standstill();
  }
  if (left <= Time::zero()) end_standstill();
  const RealTime asleep = steady_clock::now();
  changed_.wait_for(call.lock(), kLongestSleep);
  count_real_time_since(asleep);
}

void Waiting::count_real_time_since(RealTime since) {
  const RealTime from = std::max(since, std::exchange(counted_until_, steady_clock::now()));
  // The clock may have run on while another thread held the lock to run slow twins.
  if (progress_at_standstill_ == scheduler_.progress()) scheduler_.pass_time(counted_until_ - from);
}

Scheduler::Timer Waiting::next_timer() const {
  Scheduler::Timer next = scheduler_.next_timer();
  for (const Waiter& waiter : waiters_) {
    if (waiter.ends < next.at) next = {waiter.ends};
  }
  return next;
}

Time Waiting::standstill_ends(bool sees_every_thread) {
  if (std::exchange(progress_at_standstill_, scheduler_.progress()) != scheduler_.progress()) {
    standstill_began_ = scheduler_.now();
    reported_ = false;
  }
  const Scheduler::Timer timer = next_timer();
  if (timer.at != kNever && (timer.ends_a_stall || reported_)) return timer.at;
  return sees_every_thread ? scheduler_.now() : std::min(timer.at, standstill_began_ + patience_);
}

void Waiting::end_standstill() {
  if (scheduler_.run_some()) return;  // a stall has passed
  const Scheduler::Timer timer = next_timer();
  if (timer.at != kNever && timer.ends_a_stall) return;
  if (!std::exchange(reported_, true)) report_deadlock();
  if (timer.at == kNever) {
    for (Waiter& waiter : waiters_) waiter.gave_up = true;
  }
  scheduler_.end_overdue_waits();
}

void Waiting::report_deadlock() {
  Finding finding{"deadlock", "nothing can run"};
  std::vector<Waiter> waiters(waiters_.begin(), waiters_.end());
  std::ranges::sort(waiters, {}, &Waiter::who);
  for (const auto& [awaited, who, site, ends, gave_up] : waiters) {
    if (awaited->cause) reporter_.report(awaited->cause());
    finding.message += concat("; ", who, ", in ", site->call, ", waits for ", awaited->describe());
    finding.places.push_back({"waiting in", site});
  }
  scheduler_.describe_waits(finding);
  reporter_.report(finding);
}

void Waiting::for_marks(Call& call, std::span<const MarkPtr> marks,
                        const std::function<std::string()>& describe) {
  until(call, {all_reached(marks), describe});
  for (const MarkPtr& mark : marks) scheduler_.host_has_seen(*mark);
}

bool Waiting::poll(Call& call, const Awaited& awaited) {
  if (awaited.done() || scheduler_.run_some()) return awaited.done();
  const bool was_stuck = progress_at_standstill_ == scheduler_.progress();
  const Time ends = standstill_ends(false);
  // A long gap between two polls is the program doing something else.
  if (was_stuck)
    count_real_time_since(std::max(last_stuck_poll_, steady_clock::now() - patience_ / 2));
  last_stuck_poll_ = steady_clock::now();
  if (scheduler_.now() >= ends) {
    const auto waiter = waiters_.insert(waiters_.end(), make_waiter(call, awaited));
    end_standstill();
    waiters_.erase(waiter);
  }
  return false;
}

bool Waiting::poll_marks(Call& call, std::span<const MarkPtr> marks,
                         const std::function<std::string()>& describe) {
  // The first look at unfinished work always finds it unfinished.
  bool first_look = false;
  for (const MarkPtr& mark : marks)
    first_look |= !mark->reached && !std::exchange(mark->polled, true);
  if (first_look || !poll(call, {all_reached(marks), describe})) return false;
  for (const MarkPtr& mark : marks) scheduler_.host_has_seen(*mark);
  return true;
}

}  // namespace draftgraph::mock
