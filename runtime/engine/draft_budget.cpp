#include "engine/draft_budget.hpp"

#include <algorithm>
#include <numeric>

#include "rows/ragged.hpp"

namespace draftgraph {

void DraftBudget::note(std::int64_t round, std::int64_t request,
                       std::span<const float> confidences) {
  rounds_.erase(rounds_.begin(), rounds_.lower_bound(round - kAge));
  std::vector<double>& survivals = rounds_[round][request];
  double survival = 1;
  for (const float confidence : confidences) {
    survival *= kernels::as_chance(confidence);
    survivals.push_back(survival);
  }
}

std::vector<double> DraftBudget::rank_drafts(const Survivals& known,
                                             std::span<const std::int64_t> requests) {
  std::vector<double> average(known.begin()->second.size());
  for (const auto& [request, survivals] : known) {
    for (std::size_t i = 0; i < average.size(); ++i)
      average[i] += survivals[i] / static_cast<double>(known.size());
  }
  std::vector<double> ranked;
  for (const std::int64_t request : requests) {
    const std::vector<double>& survivals = known.contains(request) ? known.at(request) : average;
    ranked.insert(ranked.end(), survivals.begin(), survivals.end());
  }
  std::ranges::sort(ranked, std::greater());
  return ranked;
}

int DraftBudget::choose_rows(std::int64_t round, std::span<const std::int64_t> requests) const {
  const auto anchors = static_cast<int>(requests.size());
  const int batch = std::ranges::lower_bound(costs_, anchors, {}, &RoundCost::batch)->batch;
  const auto graphs = std::ranges::equal_range(costs_, batch, {}, &RoundCost::batch);
  const auto known = rounds_.find(round - kAge);
  if (known == rounds_.end()) return graphs.back().rows;

  const std::vector<double> ranked = rank_drafts(known->second, requests);
  int chosen = 0;
  double best_rate = 0;
  for (const RoundCost& graph : graphs) {
    const auto drafts = std::min<std::ptrdiff_t>(graph.rows - anchors, std::ssize(ranked));
    const double rate =
        std::accumulate(ranked.begin(), ranked.begin() + drafts, 1.0 * anchors) / graph.ms;
    if (chosen > 0 && rate <= best_rate) break;
    chosen = graph.rows;
    best_rate = rate;
  }
  return chosen;
}

}  // namespace draftgraph
