#pragma once

#include <condition_variable>
#include <list>
#include <span>

#include "execution/turn_order.hpp"

namespace draftgraph::mock {

struct Awaited {
  std::function<bool()> done;
  std::function<std::string()> describe;
  Time deadline = kNever;
  std::function<Finding()> cause;  // reported ahead of a deadlock that this wait is in
};

// How host threads wait: by running the devices' work themselves, and by noticing when nothing can
// run any more. A deadlock is reported, and ends at the first deadline, or with Status::Deadlock.
class Waiting {
 public:
  Waiting(Scheduler& scheduler, Reporter& reporter, Time patience);

  // False if the deadline passed.
  bool until(Call& call, const Awaited& awaited);
  void for_marks(Call& call, std::span<const MarkPtr> marks,
                 const std::function<std::string()>& describe);
  // A query: lets some work run, and does not block. Polling what is stuck counts as waiting.
  bool poll(Call& call, const Awaited& awaited);
  bool poll_marks(Call& call, std::span<const MarkPtr> marks,
                  const std::function<std::string()>& describe);

  // Before and after every call.
  void begin_call(Call& call);
  void end_call() { changed_.notify_all(); }

  bool has_waiters() const { return !waiters_.empty(); }
  TurnOrder& turns() { return turns_; }

 private:
  using RealTime = std::chrono::steady_clock::time_point;
  struct Waiter {
    const Awaited* awaited = nullptr;
    std::string who;
    const CallSite* site = nullptr;
    Time ends = kNever;
    bool gave_up = false;
  };

  Waiter make_waiter(Call& call, const Awaited& awaited);
  void take_one_step(Call& call, TurnOrder::Participant* participant);
  Scheduler::Timer next_timer() const;
  // When the present standstill has to be dealt with.
  Time standstill_ends(bool sees_every_thread);
  void end_standstill();
  void count_real_time_since(RealTime since);
  void report_deadlock();

  Scheduler& scheduler_;
  Reporter& reporter_;
  Time patience_;
  TurnOrder turns_;
  std::list<Waiter> waiters_;
  std::condition_variable changed_;
  std::uint64_t progress_at_standstill_ = -1;
  Time standstill_began_{};
  bool reported_ = false;
  RealTime counted_until_;
  RealTime last_stuck_poll_;
};

}  // namespace draftgraph::mock
