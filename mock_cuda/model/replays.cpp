#include "model/replays.hpp"

#include "draftgraph/internal/fail.hpp"
#include "model/model.hpp"
#include "rules/replayed.hpp"

namespace draftgraph::mock {
namespace {

// Measured on an H100.
constexpr std::size_t kBytesPerNode = 2600;

LanePtr branch_lane(Stream& stream, std::size_t branch) {
  if (branch == 0) return stream.lane;
  while (stream.branches.size() < branch) {
    Lane& lane = *stream.branches.emplace_back(std::make_shared<Lane>());
    lane.name = stream.lane->name;
    lane.name.branch = static_cast<int>(stream.branches.size());
    lane.fault = stream.lane->fault;
  }
  return stream.branches[branch - 1];
}

std::vector<Event*> events_of(const ReplayPlan& plan, WorkKind kind) {
  std::vector<Event*> events;
  for (const ReplayPlan::Entry& entry : plan.entries) {
    if (entry.work && entry.work->kind == kind) events.push_back(entry.work->event.get());
  }
  return events;
}

}  // namespace

Handle Replays::instantiate(Call& call, const GraphPtr& graph, bool frees_on_launch) {
  model_.check_device(graph->device);
  require(graph->instance.expired() || !has_memory_nodes(*graph), Status::NotSupported);
  check_copies_are_live(*graph);
  const auto instance = std::make_shared<Instance>(Instance{graph, std::make_shared<Graph>(*graph),
                                                            ReplayPlan(*graph), frees_on_launch,
                                                            graph->nodes.size() * kBytesPerNode});
  check_budget(call, graph->device, instance->bytes, "its nodes");
  model_.memory.charge(graph->device, instance->bytes);
  ++count_on_device_[graph->device];
  graph->instance = instance;
  return instances_.add(instance);
}

// CUDA looks up the addresses of copies and fills, though not a kernel's.
void Replays::check_copies_are_live(const Graph& graph) {
  for (const Graph::Node& node : graph.nodes) {
    if (node.work->kind != WorkKind::Copy && node.work->kind != WorkKind::Fill) continue;
    for (const Use& use : node.work->uses) {
      const Allocation& now = *model_.memory.find(use.begin);
      if (now.held || now.reserved) continue;
      model_.checker.check_issue(*node.work, nullptr);
      refuse(Status::InvalidValue, "the graph uses memory that has been freed");
    }
  }
}

void Replays::check_budget(Call& call, int device, std::size_t bytes, std::string_view purpose) {
  const std::size_t available = model_.memory.available(device);
  if (bytes <= available) return;
  model_.reporter.report(
      rules::graph_budget(call.site(),
                          concat("a graph needs ", bytes, " bytes for ", purpose, ", but device ",
                                 device, " has ", available, " left"),
                          count_on_device_[device]));
  refuse(Status::OutOfMemory, "out of memory");
}

void Replays::destroy(Call& call, Handle handle) {
  const std::shared_ptr<Instance> instance = instances_.at(handle);
  model_.captures.check_unsafe_call(call);
  model_.memory.refund(instance->graph->device, instance->bytes);
  --count_on_device_[instance->graph->device];
  instances_.take(handle);
}

Replays::Update Replays::update(Handle handle, const Graph& graph) {
  Instance& instance = *instances_.at(handle);
  const std::vector<Graph::Node>& nodes = instance.graph->nodes;
  if (!std::ranges::equal(nodes, graph.nodes, {}, &Graph::Node::after, &Graph::Node::after)) {
    return Update::TopologyChanged;
  }
  const auto kind = [](const Graph::Node& node) { return node.work->kind; };
  if (!std::ranges::equal(nodes, graph.nodes, {}, kind, kind)) return Update::KindChanged;
  instance.graph =
      std::make_shared<Graph>(Graph{instance.graph->device, graph.nodes, graph.retained});
  instance.plan.reset();
  return Update::Done;
}

void Replays::replace_work(Handle handle, const Graphs::NodeRef& node, WorkPtr work) {
  Instance& instance = *instances_.at(handle);
  std::vector<Graph::Node>& nodes = instance.graph->nodes;
  require(instance.source.lock() == node.graph && node.index < nodes.size() &&
          nodes[node.index].work->kind == work->kind);
  nodes[node.index].work = std::move(work);
  instance.plan.reset();
}

void Replays::upload(Call& call, Handle handle, Handle stream) {
  instances_.at(handle);
  model_.captures.check_not_captured(call, *model_.streams.use(call, stream));
}

void Replays::launch(Call& call, Handle handle, Handle stream) {
  Instance& instance = *instances_.at(handle);
  const StreamPtr target = model_.streams.use_for_work(call, stream);
  model_.captures.check_not_captured(call, *target);
  const ReplayPlan& plan = instance.plan ? *instance.plan : instance.plan.emplace(*instance.graph);
  check_launch(call, instance, plan);
  model_.streams.check_polled(call, *target);
  model_.captures.note_eager_work(call, wording::kGraphLaunch, *target);
  if (instance.graph->captured_at != nullptr && instance.graph->nodes.empty()) {
    model_.reporter.report(rules::empty_graph(call.site(), instance.graph->captured_at));
  }
  // Oddly, a wait for an event that is in an open capture draws the stream into that capture, and
  // the graph's own records with it.
  for (const Event* event : events_of(plan, WorkKind::EventWait)) {
    const Capture* capture = event->position.capture.get();
    if (capture != nullptr && capture->is_active()) model_.captures.wait(call, *target, *event);
  }
  submit(call, instance, plan, *target);
  if (!target->position.capture) return;
  for (Event* event : events_of(plan, WorkKind::EventRecord)) {
    event->position = target->position;
    event->mark = nullptr;
  }
}

void Replays::check_launch(Call& call, const Instance& instance, const ReplayPlan& plan) {
  std::set<const Allocation*> allocated;
  std::map<int, std::size_t> in_use;  // by device
  for (const auto& [work, after, branch] : plan.entries) {
    if (!work) continue;
    if (work->kind != WorkKind::Allocate && work->kind != WorkKind::Free) continue;
    const Allocation& memory = *work->uses.front().allocation;
    if (work->kind == WorkKind::Free) {
      if (allocated.contains(&memory)) {
        in_use[memory.device] -= memory.size;
      } else if (!memory.held) {
        refuse(Status::InvalidValue, "the graph frees memory that is not allocated");
      }
    } else if (!memory.held) {
      allocated.insert(&memory);
      check_budget(call, memory.device, in_use[memory.device] += memory.size, "its allocations");
    } else if (!instance.frees_on_launch) {
      refuse(Status::InvalidValue, "what the graph's last launch allocated has not been freed");
    }
  }
}

// Launches of one instance follow each other, even on different streams.
void Replays::submit(Call& call, Instance& instance, const ReplayPlan& plan, Stream& stream) {
  Job fork;
  if (instance.last_launch) fork.after = {instance.last_launch};
  const MarkPtr forked = fork.done;
  model_.streams.submit(call, stream, std::move(fork));

  std::vector<MarkPtr> marks(plan.branches > 1 ? plan.entries.size() : 0);
  for (std::size_t index = 0; index < plan.entries.size(); ++index) {
    const ReplayPlan::Entry& entry = plan.entries[index];
    Job job{.work = entry.work, .replayed_at = call.site()};
    if (entry.after.empty() && entry.branch != 0) job.after = {forked};
    for (const std::size_t before : entry.after) {
      if (plan.entries[before].branch != entry.branch) job.after.push_back(marks[before]);
    }
    if (!marks.empty()) marks[index] = job.done;
    model_.streams.submit(call, branch_lane(stream, entry.branch), std::move(job));
  }

  Job join{.retained = instance.graph};
  for (std::size_t branch = 1; branch < plan.branches; ++branch) {
    join.after.push_back(branch_lane(stream, branch)->last);
  }
  instance.last_launch = join.done;
  model_.streams.submit(call, stream, std::move(join));
}

}  // namespace draftgraph::mock
