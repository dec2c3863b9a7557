#pragma once

#include "draftgraph/matrix.hpp"
#include "exchange/workspace.hpp"

namespace draftgraph::doctor {

// One rank's step that adds up fresh values across the ranks, and counts the sums that are wrong.
class CheckedSums {
 public:
  // Collective. It primes the step.
  explicit CheckedSums(Rank& rank);

  void record(Recorder& recorder) const;
  Step step() const {
    return [this](Recorder& recorder) { record(recorder); };
  }
  // Collective. Throws unless the step has run this often, with every sum right.
  void expect_runs(int runs) const;

 private:
  void churn(Recorder& recorder) const;

  Rank& rank_;
  kernels::Workspace workspace_;
  Matrix values_;
  Buffer tallies_;
};

}  // namespace draftgraph::doctor
