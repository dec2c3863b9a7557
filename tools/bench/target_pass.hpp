#pragma once

#include <memory>
#include <vector>

#include "bench/load.hpp"
#include "bench/shapes.hpp"
#include "bench/timing.hpp"

namespace draftgraph {
class Decoder;
}

namespace draftgraph::bench {

// One graph that runs a target on each request's new tokens, leaves the shape's taps, and finds
// each token's logits and their argmax.
class TargetPass {
 public:
  // Loads the target on a lone rank, with room for any one of `loads` and `tokens` more for each of
  // its requests, at most 64.
  TargetPass(std::shared_ptr<Rank> rank, ModelShape shape, const std::vector<Load>& loads,
             int tokens);
  ~TargetPass();

  // Throws if the logits are unusable.
  Times time(const Load& load, int replays);

 private:
  std::shared_ptr<Rank> rank_;
  ModelShape shape_;
  int tokens_;
  Room room_;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace draftgraph::bench
