#pragma once

#include "model/graphs.hpp"
#include "model/replay_plan.hpp"

namespace draftgraph::mock {

class Model;

// Instantiated graphs, and their launches.
class Replays {
 public:
  // The values are cudaGraphExecUpdateResult's.
  enum class Update : std::uint8_t { Done = 0, TopologyChanged = 2, KindChanged = 3 };

  explicit Replays(Model& model) : model_(model) {}

  // An unsafe call, which the adapter checks unless it means relaxed mode. With `frees_on_launch`,
  // a launch frees what the last one allocated and nobody freed.
  Handle instantiate(Call& call, const GraphPtr& graph, bool frees_on_launch = false);
  void destroy(Call& call, Handle handle);
  Update update(Handle handle, const Graph& graph);
  // `node` is one of the graph that was instantiated.
  void replace_work(Handle handle, const Graphs::NodeRef& node, WorkPtr work);
  void upload(Call& call, Handle handle, Handle stream);
  void launch(Call& call, Handle handle, Handle stream);
  std::size_t count() const { return instances_.size(); }

 private:
  struct Instance {
    std::weak_ptr<Graph> source;
    std::shared_ptr<Graph> graph;  // a copy, so that later edits leave it alone
    std::optional<ReplayPlan> plan;
    bool frees_on_launch = false;
    std::size_t bytes = 0;
    MarkPtr last_launch;
  };

  void check_copies_are_live(const Graph& graph);
  void check_launch(Call& call, const Instance& instance, const ReplayPlan& plan);
  void check_budget(Call& call, int device, std::size_t bytes, std::string_view purpose);
  void submit(Call& call, Instance& instance, const ReplayPlan& plan, Stream& stream);

  Model& model_;
  Registry<Instance> instances_{5, Status::InvalidValue};
  std::map<int, int> count_on_device_;
};

}  // namespace draftgraph::mock
