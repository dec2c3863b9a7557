// Whole graphs: their life, their topology, their instances and what they keep alive.
#include <fstream>

#include "sim/cudart/api.hpp"

using namespace draftgraph;
using namespace draftgraph::sim;

namespace {

// The program's references to an object. Graphs hold theirs as copies of `object`.
struct UserObject {
  std::shared_ptr<void> object;
  std::uint64_t references = 0;
};

mock::Registry<UserObject>& user_objects() {
  static auto& instance = *new mock::Registry<UserObject>(8, Status::InvalidValue);
  return instance;
}

void release(cudaUserObject_t handle, unsigned count) {
  UserObject& held = *user_objects().at(handle);
  require(count > 0 && count <= held.references);
  held.references -= count;
  if (held.references == 0) user_objects().take(handle);
}

// CUDA's way of returning a list: its length if there is no array, or else as much as fits.
void list_nodes(const mock::GraphPtr& graph, const std::vector<size_t>& found,
                cudaGraphNode_t* nodes, size_t* count) {
  const size_t room = out(count);
  require(nodes == nullptr || room > 0);
  for (size_t place = 0; nodes != nullptr && place < room; ++place) {
    nodes[place] = static_cast<cudaGraphNode_t>(
        place < found.size() ? model().graphs.handle_of(graph, found[place]) : nullptr);
  }
  *count = nodes == nullptr ? found.size() : std::min(room, found.size());
}

std::vector<size_t> nodes_where(const mock::Graph& graph,
                                const std::function<bool(const mock::Graph::Node&)>& matches) {
  std::vector<size_t> found;
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    if (matches(graph.nodes[node])) found.push_back(node);
  }
  return found;
}

// Every edge is a plain one.
void list_edge_data(cudaGraphEdgeData* edges, size_t count) {
  if (edges != nullptr) std::fill_n(edges, count, cudaGraphEdgeData{});
}

cudaError_t instantiate(const char* name, cudaGraphExec_t* instance, cudaGraph_t graph,
                        unsigned long long flags) {
  return cuda_call(name, [&](Call& call) {
    const mock::GraphPtr source = model().graphs.graph(graph);
    model().captures.check_unsafe_call(call);
    out_handle(instance, [&] {
      return model().replays.instantiate(call, source,
                                         (flags & cudaGraphInstantiateFlagAutoFreeOnLaunch) != 0);
    });
    if (source->captured_at == nullptr) export_graph(*source);
  });
}

}  // namespace

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned flags) {
  return cuda_call(__func__, [&](Call& call) {
    require(flags == 0);
    out_handle(graph, [&] {
      return model().graphs.handle_of(
          std::make_shared<mock::Graph>(mock::Graph{call.thread().device}));
    });
  });
}

cudaError_t cudaGraphClone(cudaGraph_t* clone, cudaGraph_t graph) {
  return cuda_call(__func__, [&](Call&) {
    out_handle(clone, [&] { return model().graphs.handle_of(model().graphs.clone(graph)); });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return cuda_call(__func__, [&](Call&) { model().graphs.destroy(graph); });
}

cudaError_t cudaGraphDebugDotPrint(cudaGraph_t graph, const char* path, unsigned /*flags*/) {
  return cuda_call(__func__, [&](Call&) {
    const std::string dot = to_dot(mock::shape_of(*model().graphs.graph(graph)));
    require(static_cast<bool>(std::ofstream(&out(path)) << dot << std::flush),
            Status::OperatingSystem);
  });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return cuda_call(__func__, [&](Call&) {
    const mock::GraphPtr found = model().graphs.graph(graph);
    list_nodes(found, nodes_where(*found, [](const auto&) { return true; }), nodes, count);
  });
}

cudaError_t cudaGraphGetRootNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return cuda_call(__func__, [&](Call&) {
    const mock::GraphPtr found = model().graphs.graph(graph);
    list_nodes(found, nodes_where(*found, [](const auto& node) { return node.after.empty(); }),
               nodes, count);
  });
}

cudaError_t cudaGraphGetEdges(cudaGraph_t graph, cudaGraphNode_t* from, cudaGraphNode_t* to,
                              cudaGraphEdgeData* edges, size_t* count) {
  return cuda_call(__func__, [&](Call&) {
    const mock::GraphPtr found = model().graphs.graph(graph);
    std::vector<size_t> befores;
    std::vector<size_t> afters;
    for (const auto& [before, after] : mock::shape_of(*found).edges) {
      befores.push_back(before);
      afters.push_back(after);
    }
    size_t room = out(count);
    list_nodes(found, befores, from, &room);
    list_nodes(found, afters, to, count);
    list_edge_data(edges, *count);
  });
}

cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* nodes,
                                         cudaGraphEdgeData* edges, size_t* count) {
  return cuda_call(__func__, [&](Call&) {
    const mock::Graphs::NodeRef found = model().graphs.node(node);
    list_nodes(found.graph, found->after, nodes, count);
    list_edge_data(edges, *count);
  });
}

cudaError_t cudaGraphNodeGetDependentNodes(cudaGraphNode_t node, cudaGraphNode_t* nodes,
                                           cudaGraphEdgeData* edges, size_t* count) {
  return cuda_call(__func__, [&](Call&) {
    const mock::Graphs::NodeRef found = model().graphs.node(node);
    const auto follows = [&](const auto& other) {
      return std::ranges::count(other.after, found.index) > 0;
    };
    list_nodes(found.graph, nodes_where(*found.graph, follows), nodes, count);
    list_edge_data(edges, *count);
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                 unsigned long long flags) {
  return instantiate(__func__, instance, graph, flags);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph,
                                          unsigned long long flags) {
  return instantiate(__func__, instance, graph, flags);
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t instance, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo* result) {
  return cuda_call(__func__, [&](Call&) {
    out(result) = {cudaGraphExecUpdateError};
    result->result = static_cast<cudaGraphExecUpdateResult>(
        model().replays.update(instance, *model().graphs.graph(graph)));
    require(result->result == cudaGraphExecUpdateSuccess, Status::UpdateFailure);
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return cuda_call(__func__, [&](Call& call) { model().replays.destroy(call, instance); });
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* handle, void* data, cudaHostFn_t destroy,
                                 unsigned references, unsigned /*flags*/) {
  return cuda_call(__func__, [&](Call&) {
    require(destroy != nullptr && references > 0);
    out_handle(handle, [&] {
      const auto finish = [destroy](void* object) {
        model().executor.host_functions().start([=] { destroy(object); });
      };
      return user_objects().add(
          std::make_shared<UserObject>(UserObject{{data, finish}, references}));
    });
  });
}

cudaError_t cudaUserObjectRetain(cudaUserObject_t handle, unsigned count) {
  return cuda_call(__func__, [&](Call&) { user_objects().at(handle)->references += count; });
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t handle, unsigned count) {
  return cuda_call(__func__, [&](Call&) { release(handle, count); });
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t handle, unsigned count,
                                      unsigned flags) {
  return cuda_call(__func__, [&](Call&) {
    model().graphs.graph(graph)->retained.push_back(user_objects().at(handle)->object);
    if ((flags & cudaGraphUserObjectMove) != 0) release(handle, count);
  });
}
