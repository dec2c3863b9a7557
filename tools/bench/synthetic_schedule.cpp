#include "bench/synthetic_schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "common/limits.hpp"
#include "engine/draft_budget.hpp"

namespace draftgraph::bench {
namespace {

// A confidence's logit is a level, less three standard normal values.
class SyntheticConfidences {
 public:
  SyntheticConfidences(int rounds, int batch, int drafts, double accepted_length)
      : batch_(batch), drafts_(drafts) {
    std::mt19937 random(batch);
    std::normal_distribution<double> normal;
    std::vector<double> lasting(batch);
    std::ranges::generate(lasting, [&] { return normal(random); });
    for (int i = 0; i < rounds * batch; ++i) {
      const double passing = normal(random);
      for (int draft = 0; draft < drafts; ++draft)
        difficulties_.push_back(lasting[i % batch] + passing + normal(random));
    }
    for (int halving = 0; halving < 32; ++halving) {
      double tokens = 0;
      for (int round = 0; round < rounds; ++round)
        tokens += expected_tokens(round, batch * (drafts + 1));
      level_ += std::ldexp(tokens < accepted_length * rounds * batch ? 16 : -16, -halving);
    }
  }

  std::vector<float> of(int round, int request) const {
    std::vector<float> confidences(drafts_);
    for (int draft = 0; draft < drafts_; ++draft) {
      const double difficulty = difficulties_[(round * batch_ + request) * drafts_ + draft];
      confidences[draft] = static_cast<float>(1 / (1 + std::exp(difficulty - level_)));
    }
    return confidences;
  }

  // With the rows allotted as the device would.
  double expected_tokens(int round, int rows) const {
    std::vector<float> survivals;
    for (int request = 0; request < batch_; ++request) {
      const std::vector<float> confidences = of(round, request);
      std::partial_sum(confidences.begin(), confidences.end(), std::back_inserter(survivals),
                       std::multiplies());
    }
    std::ranges::sort(survivals, std::greater());
    survivals.resize(rows - batch_);
    return std::accumulate(survivals.begin(), survivals.end(), 1.0 * batch_);
  }

 private:
  int batch_;
  int drafts_;
  std::vector<double> difficulties_;
  double level_ = 0;
};

ScheduledRounds run(WholeRound& graphs, const Load& load, const SyntheticConfidences& confidences,
                    const std::vector<int>& rows) {
  const Times times = graphs.time(load, rows);
  ScheduledRounds mean;
  const auto rounds = static_cast<int>(rows.size());
  for (int round = 0; round < rounds; ++round) {
    mean.rows += 1.0 * rows[round] / rounds;
    mean.tokens += confidences.expected_tokens(round, rows[round]) / rounds;
    mean.ms += times[round] / rounds;
  }
  return mean;
}

}  // namespace

std::vector<ScheduleEffect> measure_schedule(const std::shared_ptr<Rank>& rank,
                                             const ModelShape& shape,
                                             const std::vector<Load>& loads, double accepted_length,
                                             int rounds) {
  expect_within("the accepted length", accepted_length, 1.0, shape.drafts + 1.0);
  WholeRound graphs(rank, shape, loads, rounds, true);
  std::vector<ScheduleEffect> effects;
  for (const Load& load : loads) {
    const SyntheticConfidences confidences(rounds, load.batch, shape.drafts, accepted_length);
    std::vector<std::int64_t> requests(load.batch);
    std::iota(requests.begin(), requests.end(), 0);
    DraftBudget budget(graphs.costs());
    // While it knows no confidences, it verifies every draft.
    const std::vector<int> all_rows(rounds, budget.choose_rows(0, requests));
    std::vector<int> rows;
    for (int round = 0; round < rounds; ++round) {
      rows.push_back(budget.choose_rows(round, requests));
      for (int request = 0; request < load.batch; ++request)
        budget.note(round, request, confidences.of(round, request));
    }
    effects.push_back({load.batch, run(graphs, load, confidences, all_rows),
                       run(graphs, load, confidences, rows)});
  }
  return effects;
}

}  // namespace draftgraph::bench
