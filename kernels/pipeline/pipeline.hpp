// Runs a series of dependent ops in one persistent launch, so that the memory bus has the next
// weights to fetch while blocks wait for each other.
#pragma once

#include <functional>
#include <vector>

#include "pipeline/stage.hpp"

namespace draftgraph::kernels {

// The stages are kernel arguments, of which CUDA takes 32 KB. More go in further launches.
inline constexpr int kMaxStages = 46;

// What ops are given in place of a Recorder. They keep their order.
class Pipeline {
 public:
  Recorder& recorder() const noexcept { return recorder_; }
  Rank& rank() const noexcept { return recorder_.rank(); }
  const Workspace& workspace() const noexcept { return workspace_; }

  // `op` has the stage's name, accesses and CPU steps, which the launch concatenates.
  void add(const Launch& op, const Stage& stage);
  // For an op that has a kernel of its own.
  void launch_alone(const Launch& launch);
  // Launches the stages so far, so that the recorder can be used directly.
  void flush();

 private:
  friend void run_pipeline(Recorder&, const Workspace&, const std::function<void(Pipeline&)>&);

  Pipeline(Recorder& recorder, const Workspace& workspace)
      : recorder_(recorder), workspace_(workspace) {}

  Recorder& recorder_;
  const Workspace& workspace_;
  Launch pending_;
  std::vector<Stage> stages_;
  FusedKernel kernel_;  // the smallest that can run them all
};

// Everything that `body` adds has been enqueued when this returns.
void run_pipeline(Recorder& recorder, const Workspace& workspace,
                  const std::function<void(Pipeline&)>& body);

}  // namespace draftgraph::kernels
