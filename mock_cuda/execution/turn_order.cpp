#include "execution/turn_order.hpp"

namespace draftgraph::mock {

std::vector<TurnOrder::ParticipantRef> TurnOrder::add_participants(int count) {
  std::vector<ParticipantRef> added;
  for (int rank = 0; rank < count; ++rank) {
    added.push_back(participants_.emplace(participants_.end()));
    added.back()->rank = rank;
  }
  if (holder_ == nullptr) holder_ = &*added[scheduler_.choose(count)];
  return added;
}

void TurnOrder::enter(Call& call, ParticipantRef participant) {
  participant->thread = &call.thread();
  wait_for_turn(call, *participant);
}

void TurnOrder::leave(ParticipantRef participant) {
  if (holder_ == &*participant) holder_ = nullptr;
  participants_.erase(participant);
  if (participants_.empty()) {
    abandoned_ = false;
  } else if (holder_ == nullptr) {
    holder_ = &*std::next(participants_.begin(),
                          static_cast<long>(scheduler_.choose(participants_.size())));
    holder_->woken.notify_one();
  }
}

TurnOrder::Participant* TurnOrder::participant_of(const HostThread& thread) {
  const auto participant = std::ranges::find(participants_, &thread, &Participant::thread);
  return participant == participants_.end() ? nullptr : &*participant;
}

TurnOrder::Participant* TurnOrder::choose_ready() {
  std::vector<Participant*> ready;
  for (Participant& participant : participants_) {
    if (participant.can_resume == nullptr || (*participant.can_resume)())
      ready.push_back(&participant);
  }
  return ready.empty() ? nullptr : ready[scheduler_.choose(ready.size())];
}

void TurnOrder::pass(Call& call, Participant& mine, Participant& next) {
  holder_ = &next;
  next.woken.notify_one();
  wait_for_turn(call, mine);
}

void TurnOrder::wait_for_turn(Call& call, Participant& mine) {
  const auto activity = [&] { return calls_ + scheduler_.progress(); };
  const auto may_go = [&] { return holder_ == &mine || abandoned_; };
  for (std::uint64_t before = activity(); !mine.woken.wait_for(call.lock(), patience_, may_go);) {
    // A holder that waits inside the model is not lost.
    if (std::exchange(before, activity()) != activity() || holder_->can_resume != nullptr) continue;
    abandoned_ = true;
    for (Participant& participant : participants_) participant.woken.notify_one();
  }
}

}  // namespace draftgraph::mock
