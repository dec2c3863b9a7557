// Drafter::propose(): an insert and a draft from a server's own arrays.
#pragma once

#include <map>

#include "draft/draft_runner.hpp"
#include "rows/step_staging.hpp"

namespace draftgraph {

// Its steps have passed check_step().
class Proposer {
 public:
  static void record(Recorder& recorder, const DraftRunner& runner, const TargetStep& step);
  // Replays a graph if one fits the step, and otherwise launches it eagerly.
  void run(Recorder& recorder, const DraftRunner& runner, const TargetStep& step) const;

  // Collective.
  void capture(const DraftRunner& runner);
  void drop_graphs() noexcept { graphs_.clear(); }

 private:
  // The part of `staged_` that a batch uses.
  kernels::StagedStep staged_for(int batch) const;

  kernels::StagedStep staged_;
  std::map<int, Graph> graphs_;  // by batch
};

}  // namespace draftgraph
