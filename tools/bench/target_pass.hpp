#pragma once

#include <memory>

#include "bench/shapes.hpp"
#include "bench/timing.hpp"

namespace draftgraph {
class Decoder;
}

namespace draftgraph::bench {

// One graph that runs a target on one request's new tokens, leaves the shape's taps, and finds
// each token's logits and their argmax.
class TargetPass {
 public:
  // Loads the target on a lone rank, with room for up to 64 tokens after `longest_context`.
  TargetPass(std::shared_ptr<Rank> rank, ModelShape shape, int longest_context);
  ~TargetPass();

  // Throws if the logits are unusable.
  Times time(int tokens, int context, int replays);

 private:
  std::shared_ptr<Rank> rank_;
  ModelShape shape_;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace draftgraph::bench
