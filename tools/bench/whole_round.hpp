#pragma once

#include <memory>
#include <vector>

#include "bench/load.hpp"
#include "bench/shapes.hpp"
#include "bench/timing.hpp"
#include "draftgraph/engine.hpp"

namespace draftgraph {
class Worker;
struct BatchEntry;
}  // namespace draftgraph

namespace draftgraph::bench {

// The graph of an engine's round: draft, verify, accept and insert. It has the buckets of
// an engine whose `max_batch` is 64, or what the loads need, so a batch between two of them is
// padded.
class WholeRound {
 public:
  // Loads both models on a lone rank, with room for `rounds` timed rounds of any one of `loads`.
  // If it `schedules`, it also has the ragged graphs, and their costs as an engine measures them.
  WholeRound(std::shared_ptr<Rank> rank, ModelShape shape, const std::vector<Load>& loads,
             int rounds, bool schedules = false);
  ~WholeRound();

  // Each round's device time, from prompts of `load.context` tokens on. Throws if a request fails.
  // `rows`, if given, has the graph to verify with in each round.
  Times time(const Load& load, const std::vector<int>& rows = {});
  const std::vector<RoundCost>& costs() const noexcept { return costs_; }

 private:
  int growth() const;
  std::vector<BatchEntry> prefill(const Load& load);

  std::shared_ptr<Rank> rank_;
  ModelShape shape_;
  int rounds_;
  Room room_;
  std::unique_ptr<Worker> worker_;
  std::vector<RoundCost> costs_;
};

}  // namespace draftgraph::bench
