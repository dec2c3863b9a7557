#pragma once

#include <condition_variable>
#include <functional>
#include <list>

#include "execution/scheduler.hpp"

namespace draftgraph::mock {

// The threads of running RankGroups. One has the turn, and the rest are parked inside the model, so
// the seed alone decides who does what when.
class TurnOrder {
 public:
  struct Participant {
    int rank = 0;
    const HostThread* thread = nullptr;                 // null until it enters
    const std::function<bool()>* can_resume = nullptr;  // null unless it waits
    std::condition_variable woken;
  };
  using ParticipantRef = std::list<Participant>::iterator;

  TurnOrder(Scheduler& scheduler, Time patience) : scheduler_(scheduler), patience_(patience) {}

  std::vector<ParticipantRef> add_participants(int count);
  void enter(Call& call, ParticipantRef participant);
  void leave(ParticipantRef participant);

  // Null for a thread that is in no group.
  Participant* participant_of(const HostThread& thread);
  // A thread that keeps the turn without calling is blocked where the model cannot see, or is slow.
  // Then all run freely until their groups finish.
  bool is_abandoned() const { return abandoned_; }
  void note_call() { ++calls_; }

  // A participant that could go on, which may be the caller's own, or null.
  Participant* choose_ready();
  // Returns when the turn comes back.
  void pass(Call& call, Participant& mine, Participant& next);

 private:
  void wait_for_turn(Call& call, Participant& mine);

  Scheduler& scheduler_;
  Time patience_;
  std::list<Participant> participants_;
  Participant* holder_ = nullptr;
  std::uint64_t calls_ = 0;
  bool abandoned_ = false;
};

}  // namespace draftgraph::mock
