#include "collectives/channel.hpp"

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::mock {

std::string Part::choice() const {
  return collective->choice +
         (captured_as == 0 ? ", eagerly"
                           : ", replaying captured collective " + std::to_string(captured_as));
}

void Meeting::arrive(std::size_t side, const VectorClock& at) {
  arrived[side] = true;
  clock.join(at);
  complete = std::ranges::count(arrived, false) == 0;
  if (!complete || !agreed) return;
  std::vector<const Collective*> collectives;
  collectives.reserve(parts.size());
  for (const Part& part : parts) collectives.push_back(part.collective.get());
  move_data(collectives);
}

std::string Meeting::missing() const {
  std::string text;
  for (std::size_t side = 0; side < ranks.size(); ++side) {
    if (arrived[side]) continue;
    text += concat(text.empty() ? "" : " and ", "rank ", ranks[side],
                   parts[side].collective ? " (whose stream has not come to it)"
                                          : " (which has not issued it)");
  }
  return text;
}

Channel::Channel(std::vector<int> ranks, Reporter& reporter)
    : ranks_(std::move(ranks)),
      reporter_(reporter),
      captured_(ranks_.size()),
      registered_(ranks_.size()),
      ahead_(ranks_.size()) {
  if (ranks_.front() == ranks_.back()) return;  // a rank needs no connection to itself
  for (std::size_t side = 0; side < ranks_.size(); ++side) unconnected_.insert(side);
}

std::optional<int> Channel::late_for_registration(int number) const {
  const auto late = std::ranges::find_if(registered_, [&](int count) { return count < number; });
  if (late == registered_.end()) return {};
  return ranks_[late - registered_.begin()];
}

bool Channel::connect(std::size_t side) { return unconnected_.erase(side) == 1; }

std::shared_ptr<Meeting> Channel::issue(std::size_t side, Part part) {
  if (ahead_[side] == open_.size()) {
    open_.push_back(std::make_shared<Meeting>(
        Meeting{ranks_, std::vector<Part>(ranks_.size()), std::vector<bool>(ranks_.size())}));
  }
  std::shared_ptr<Meeting> meeting = open_[ahead_[side]++];
  check_grouped(*meeting, part);
  meeting->parts[side] = std::move(part);
  if (++meeting->issued == ranks_.size()) {
    open_.pop_front();
    for (std::size_t& ahead : ahead_) --ahead;
    compare(*meeting);
  }
  return meeting;
}

void Channel::check_grouped(const Meeting& meeting, const Part& part) {
  for (const Part& other : meeting.parts) {
    const bool both_eager = other.collective && other.captured_as == 0 && part.captured_as == 0;
    if (!both_eager || other.thread != part.thread || other.group == part.group) continue;
    reporter_.report(Finding{
        "ungrouped-collective",
        concat("one thread issued ", part.collective->choice,
               " for several ranks one at a time, and NCCL may block in the first call; put them "
               "between ncclGroupStart and ncclGroupEnd"),
        {{"first issued by", other.collective->site}, {"then by", part.collective->site}}});
    return;
  }
}

// A meeting that does not agree moves no data, but does end, to show what the ranks do next.
void Channel::compare(Meeting& meeting) {
  const bool was_in_step = surplus_.empty();
  const Part& first = meeting.parts.front();
  for (std::size_t side = 1; side < ranks_.size(); ++side) {
    const Part& part = meeting.parts[side];
    if (part.captured_as == first.captured_as &&
        part.collective->choice == first.collective->choice)
      continue;
    meeting.agreed = false;
    for (const auto& [choice, change] : {std::pair(part.choice(), 1), {first.choice(), -1}}) {
      surplus_[{side, choice}] += change;
      if (surplus_[{side, choice}] == 0) surplus_.erase({side, choice});
    }
  }
  if (meeting.agreed) return;
  if (was_in_step) {
    disagreement_ = {"rank-mismatch"};
    for (std::size_t side = 0; side < ranks_.size(); ++side) {
      const Part& part = meeting.parts[side];
      disagreement_.message += concat("; rank ", ranks_[side], " issued ", part.choice());
      disagreement_.places.push_back({"issued by", part.collective->site});
      disagreement_.places.push_back({"and replayed by", part.replayed_at});
    }
    Finding mismatch = disagreement_;
    mismatch.message.insert(0, "ranks disagree, so NCCL would hang or mix up their data");
    disagreement_number_ = reporter_.report_provisionally(mismatch);
  } else if (surplus_.empty()) {
    disagreement_.rule = "collective-order";
    disagreement_.message.insert(0,
                                 "ranks issued the same collectives in different orders, so "
                                 "NCCL would pair the wrong ones");
    reporter_.settle(disagreement_number_, disagreement_);
  }
}

}  // namespace draftgraph::mock
