#pragma once

#include <algorithm>
#include <deque>
#include <map>

#include "collectives/collective.hpp"
#include "core/call.hpp"

namespace draftgraph::mock {

// One rank's side of a collective, as issued once.
struct Part {
  std::shared_ptr<const Collective> collective;
  int captured_as = 0;  // the rank's nth captured collective on the channel, or 0 if eager
  int thread = 0;
  std::uint64_t group = 0;
  const CallSite* replayed_at = nullptr;

  std::string choice() const;
};

// Where every rank's nth collective comes together.
struct Meeting {
  std::vector<int> ranks;
  std::vector<Part> parts;  // by side; without a collective until that rank issues it
  std::vector<bool> arrived;
  std::size_t issued = 0;
  bool agreed = true;
  bool complete = false;
  VectorClock clock;

  void arrive(std::size_t side, const VectorClock& at);
  std::string missing() const;
};

// Pairs up the collectives of a communicator's ranks, or the sends of one rank to one other, by the
// order in which each side issues them. That order is all that NCCL goes by.
class Channel {
 public:
  Channel(std::vector<int> ranks, Reporter& reporter);

  std::shared_ptr<Meeting> issue(std::size_t side, Part part);
  int next_captured(std::size_t side) { return ++captured_[side]; }
  void align_captures() { std::ranges::fill(captured_, int{std::ranges::max(captured_)}); }

  // Each captured collective's buffers are registered by all sides together. Returns its number.
  int begin_registration(std::size_t side) { return ++registered_[side]; }
  // The first rank that has not come to that one, if any.
  std::optional<int> late_for_registration(int number) const;

  // Returns whether this is the side's first use.
  bool connect(std::size_t side);
  bool is_connected() const { return unconnected_.empty(); }
  int first_unconnected() const { return ranks_[*unconnected_.begin()]; }

 private:
  void check_grouped(const Meeting& meeting, const Part& part);
  void compare(Meeting& meeting);

  std::vector<int> ranks_;
  Reporter& reporter_;
  std::set<std::size_t> unconnected_;
  std::vector<int> captured_;
  std::vector<int> registered_;
  std::vector<std::size_t> ahead_;  // by side, the open meetings that it is in
  std::deque<std::shared_ptr<Meeting>> open_;

  // Ranks that disagree may turn out to have issued the same things in another order.
  Finding disagreement_;
  int disagreement_number_ = 0;
  std::map<std::pair<std::size_t, std::string>, int> surplus_;  // of a side's choices over side 0's
};

}  // namespace draftgraph::mock
