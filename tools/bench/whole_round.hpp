#pragma once

#include <memory>
#include <vector>

#include "bench/load.hpp"
#include "bench/shapes.hpp"
#include "bench/timing.hpp"

namespace draftgraph {
class Worker;
}

namespace draftgraph::bench {

// The graph of an engine's sampled round: draft, verify, accept and insert. It has the buckets of
// an engine with the largest `max_batch`, so a batch between two of them is padded.
class WholeRound {
 public:
  // Loads both models on a lone rank, with room for `rounds` timed rounds of any one of `loads`.
  WholeRound(std::shared_ptr<Rank> rank, ModelShape shape, const std::vector<Load>& loads,
             int rounds);
  ~WholeRound();

  // Each round's device time, from prompts of `load.context` tokens on. Throws if a request fails.
  Times time(const Load& load);

 private:
  int growth() const;

  std::shared_ptr<Rank> rank_;
  ModelShape shape_;
  int rounds_;
  Room room_;
  std::unique_ptr<Worker> worker_;
};

}  // namespace draftgraph::bench
