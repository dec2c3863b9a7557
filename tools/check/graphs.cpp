#include "check/graphs.hpp"

#include <cuda.h>

#include <algorithm>
#include <set>
#include <utility>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::check {
namespace {

// torch.compile captures and replays even the pieces of a program that only make views.
bool is_compilers(const CapturedGraph& graph) {
  return graph.begun_at != nullptr &&
         graph.begun_at->python_stack.find("/_inductor/cudagraph_trees.py") != std::string::npos;
}

}  // namespace

const GraphWork* CapturedGraph::find(const Node& node) const {
  const auto [first, last] = work.equal_range(node.handle);
  const auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second.node == node; });
  return found == last ? nullptr : &found->second;
}

void Graphs::follow(Observation& observation, CapturedGraph* recording) {
  const DriverCall& call = observation.call();
  // What a graph allocates and frees is the graph's, and comes back with each replay.
  const bool is_eager = call.stream_state == StreamState::Eager;
  switch (call.action) {
    case Action::Allocate:
      if (is_eager) allocations_.add(observation);
      break;
    case Action::Release:
      if (is_eager && allocations_.release(observation)) find_suspects();
      break;
    case Action::Work:
      if (const auto launched = instances_.find(call.instance); launched != instances_.end()) {
        launched->second.lacks_memory = false;
      }
      if (recording == nullptr) break;
      for (const Node& node : call.nodes) {
        if (recording->find(node) != nullptr) continue;
        recording->work.emplace(node.handle,
                                GraphWork{node, observation.site(), allocations_.uses_of(node)});
      }
      break;
    case Action::EndCapture:
      if (recording != nullptr) captured_[call.graph] = std::move(*recording);
      break;
    case Action::DestroyGraph:
      captured_.erase(call.graph);
      break;
    case Action::Instantiate:
    case Action::Update:
      instantiate(call);
      break;
    case Action::EditNode:
      edit_node(call);
      break;
    case Action::Replay:
      replay(observation);
      break;
    case Action::DestroyInstance:
      instances_.erase(call.instance);
      suspects_.erase(call.instance);
      break;
    default:
      break;
  }
}

// A node that is as it was captured keeps the allocations of that time, which may be gone by now.
Graphs::Instance Graphs::instance_of(const DriverCall& call) const {
  static const CapturedGraph kBuiltByHand;
  const auto found = captured_.find(call.graph);
  const CapturedGraph& graph = found == captured_.end() ? kBuiltByHand : found->second;
  Instance instance{call.device};
  if (call.nodes.empty() && !is_compilers(graph)) instance.empty_capture = graph.begun_at;
  instance.lacks_memory = std::ranges::count(call.nodes, kAllocateOp, &Node::op) > 0;
  for (const Node& node : call.nodes) {
    if (const GraphWork* known = graph.find(node)) {
      instance.work.push_back(*known);
    } else {
      instance.work.push_back({node, nullptr, allocations_.uses_of(node)});
    }
  }
  return instance;
}

void Graphs::instantiate(const DriverCall& call) {
  const Instance& instance = instances_[call.instance] = instance_of(call);
  if (instance.lacks_memory || instance.empty_capture != nullptr || has_stale_use(instance)) {
    suspects_.insert(call.instance);
  }
}

bool Graphs::has_stale_use(const Instance& instance) const {
  return std::ranges::any_of(instance.work, [&](const GraphWork& work) {
    return std::ranges::any_of(work.uses,
                               [&](const Use& use) { return allocations_.is_stale(use); });
  });
}

void Graphs::find_suspects() {
  for (const auto& [handle, instance] : instances_) {
    if (!suspects_.contains(handle) && has_stale_use(instance)) suspects_.insert(handle);
  }
}

// The driver does not tell what an instance's node holds now, so the node is no longer watched.
void Graphs::edit_node(const DriverCall& call) {
  const auto found = instances_.find(call.instance);
  if (found == instances_.end()) return;
  std::vector<GraphWork>& all = found->second.work;
  const auto is_edited = [&](const GraphWork& work) { return work.node.handle == call.node; };
  // After an update, the program still names nodes by the graph that it first instantiated.
  if (std::ranges::none_of(all, is_edited)) all.clear();
  for (GraphWork& work : all) {
    if (is_edited(work)) work.uses.clear();
  }
}

void Graphs::replay(Observation& observation) {
  const Handle handle = observation.call().instance;
  if (!suspects_.contains(handle)) return;
  Instance& instance = instances_.at(handle);
  if (!instance.lacks_memory) suspects_.erase(handle);
  if (const rules::CallSite* begun_at = std::exchange(instance.empty_capture, nullptr)) {
    reporter_.report(rules::empty_graph(observation.site(), begun_at));
  }
  // A model's weights are in many nodes. The first says as much as all.
  std::set<const Allocation*> reported;
  for (const GraphWork& work : instance.work) {
    for (const Use& use : work.uses) {
      if (!allocations_.is_stale(use) || !reported.insert(use.allocation.get()).second) continue;
      reporter_.report(rules::stale_pointer(work.node.op, work.issued_at, observation.site(),
                                            use.allocation->record()));
    }
  }
}

rules::Verdict Graphs::explain_refusal(Observation& observation) const {
  const DriverCall& call = observation.call();
  if (call.action != Action::Instantiate && call.instance == 0) return {};
  if (call.result == CUDA_ERROR_OUT_OF_MEMORY) {
    const auto count = std::ranges::count_if(
        instances_, [&](const auto& entry) { return entry.second.device == call.device; });
    return rules::graph_budget(
        observation.site(),
        concat("a graph needs more memory than device ", call.device, " has left"),
        static_cast<int>(count));
  }
  // CUDA looks up the addresses of copies and fills when it instantiates them.
  const auto graph = captured_.find(call.graph);
  if (call.result != CUDA_ERROR_INVALID_VALUE || graph == captured_.end()) return {};
  for (const auto& [node, work] : graph->second.work) {
    for (const Use& use : work.uses) {
      if (!allocations_.is_stale(use)) continue;
      return rules::stale_pointer(work.node.op, work.issued_at, nullptr, use.allocation->record());
    }
  }
  return {};
}

}  // namespace draftgraph::check
