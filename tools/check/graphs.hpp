// Knows what memory each graph uses, and judges its replays.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "check/allocations.hpp"
#include "rules/reporter.hpp"

namespace draftgraph::check {

// One node's work.
struct GraphWork {
  Node node;
  const rules::CallSite* issued_at = nullptr;
  std::vector<Use> uses;
};

struct CapturedGraph {
  const rules::CallSite* begun_at = nullptr;
  std::unordered_multimap<Handle, GraphWork> work;  // by node; a child graph's share one

  const GraphWork* find(const Node& node) const;
};

class Graphs {
 public:
  explicit Graphs(rules::Reporter& reporter) : reporter_(reporter) {}

  // For a call that CUDA accepted. `recording` is the graph that its stream is capturing, if any.
  void follow(Observation& observation, CapturedGraph* recording);
  rules::Verdict explain_refusal(Observation& observation) const;
  // While this is false, no replay can give a finding, so none has to be seen.
  bool has_suspects() const { return !suspects_.empty(); }

 private:
  struct Instance {
    int device = 0;
    std::vector<GraphWork> work;
    const rules::CallSite* empty_capture = nullptr;  // where it began, until that is reported
    bool lacks_memory = false;  // what a graph allocates, it gets at its first launch
  };

  Instance instance_of(const DriverCall& call) const;
  void instantiate(const DriverCall& call);
  bool has_stale_use(const Instance& instance) const;
  void find_suspects();
  void edit_node(const DriverCall& call);
  void replay(Observation& observation);

  rules::Reporter& reporter_;
  Allocations allocations_;
  std::unordered_map<Handle, CapturedGraph> captured_;
  std::unordered_map<Handle, Instance> instances_;
  std::unordered_set<Handle> suspects_;  // instances whose next replay must be judged
};

}  // namespace draftgraph::check
