#pragma once

#include <map>
#include <span>

#include "draftgraph/engine.hpp"

namespace draftgraph {

// The host's half of DSpark's scheduler: how many rows a round verifies. The device then shares
// them out by the round's own confidences. Host only.
class DraftBudget {
 public:
  // The newest that the host can have without waiting. It is fixed, so that all ranks choose alike.
  static constexpr std::int64_t kAge = 2;

  // `costs` is in order of batch, and then of rows.
  explicit DraftBudget(std::vector<RoundCost> costs) : costs_(std::move(costs)) {}

  void note(std::int64_t round, std::int64_t request, std::span<const float> confidences);
  // Adds drafts in order of survival, a graph's worth at a time, until the expected tokens a second
  // no longer rise. A request that was not in the round `kAge` before counts as its average.
  int choose_rows(std::int64_t round, std::span<const std::int64_t> requests) const;

 private:
  using Survivals = std::map<std::int64_t, std::vector<double>>;  // by request, then position

  // Of all the requests' drafts, the likeliest first.
  static std::vector<double> rank_drafts(const Survivals& known,
                                         std::span<const std::int64_t> requests);

  std::vector<RoundCost> costs_;
  std::map<std::int64_t, Survivals> rounds_;
};

}  // namespace draftgraph
