#include "collectives/communicators.hpp"

#include "collectives/group_launch.hpp"
#include "draftgraph/internal/fail.hpp"
#include "model/model.hpp"
#include "scoped_value.hpp"

namespace draftgraph::mock {
namespace {

std::string absent_from(const Communicator& communicator) {
  if (!communicator.clique) return "the other ranks to split the communicator";
  int rank = 0;
  while (communicator.clique->devices.contains(rank)) ++rank;
  return concat("rank ", rank, " to join communicator ", communicator.clique->number,
                " (a thread that drives several ranks must group its calls)");
}

}  // namespace

int Communicators::new_clique() {
  ++clique_count_;
  forming_[clique_count_] = std::make_shared<Clique>(Clique{clique_count_});
  return clique_count_;
}

Handle Communicators::start(Call& call, Group& group, const CommunicatorPtr& communicator) {
  if (model_.captures.is_capturing(call.thread())) {
    model_.reporter.report(
        Finding{"unprimed",
                concat(call.name(), " made a communicator during a capture; make it beforehand"),
                {{"called", call.site()}}});
  }
  model_.captures.check_unsafe_call(call);
  const Communicator* self = communicator.get();
  communicator->unfinished.push_back(
      {[self] { return self->clique && self->clique->is_complete(); },
       [self] { return absent_from(*self); }});
  group.joining.push_back(communicator);
  model_.scheduler.note_progress();
  return communicators_.add(communicator);
}

Handle Communicators::join(Call& call, Group& group, int clique, int size, int rank, int device,
                           bool blocking) {
  require(rank >= 0 && rank < size && forming_.contains(clique));
  model_.check_device(device);
  const std::shared_ptr<Clique> joined = forming_[clique];
  for (const auto& [other, its_device] : joined->devices) {
    if (other == rank || joined->size != size) {
      refuse(Status::IllegalState, "the ranks disagree on their numbers or their count");
    }
    if (its_device == device) {
      refuse(Status::IllegalState, "ranks ", other, " and ", rank, " are both on device ", device);
    }
  }
  Handle handle = start(
      call, group, std::make_shared<Communicator>(Communicator{joined, rank, device, blocking}));
  joined->size = size;
  joined->devices[rank] = device;
  if (joined->is_complete()) forming_.erase(clique);
  return handle;
}

Handle Communicators::split(Call& call, Group& group, Handle parent, int color, int key,
                            std::optional<bool> blocking) {
  const CommunicatorPtr whole = use(call, parent);
  CommunicatorPtr child;
  if (color >= 0) {
    child = std::make_shared<Communicator>(
        Communicator{.device = whole->device, .blocking = blocking.value_or(whole->blocking)});
  }
  Handle handle = child ? start(call, group, child) : nullptr;
  Clique& clique = *whole->clique;
  std::map<int, Clique::Split>& splits = clique.splits[++whole->splits];
  splits[whole->rank] = {child, color, key};
  if (std::ssize(splits) == clique.size)
    complete_split(clique.splits.extract(whole->splits).mapped());
  return handle;
}

void Communicators::complete_split(const std::map<int, Clique::Split>& splits) {
  std::multimap<std::pair<int, int>, Communicator*> in_order;  // ties keep their old rank order
  for (const auto& [rank, split] : splits) {
    if (split.child) in_order.emplace(std::pair(split.color, split.key), split.child.get());
  }
  std::map<int, std::shared_ptr<Clique>> by_color;
  for (const auto& [place, child] : in_order) {
    std::shared_ptr<Clique>& clique = by_color[place.first];
    if (!clique) clique = std::make_shared<Clique>(Clique{++clique_count_});
    child->clique = clique;
    child->rank = clique->size++;
    clique->devices[child->rank] = child->device;
  }
}

CommunicatorPtr Communicators::use(Call& call, Handle handle) {
  CommunicatorPtr communicator = communicators_.at(handle);
  if (communicator->in_progress) {
    const std::string message = concat(call.name(), " used ", communicator->name(),
                                       " while its last call was in progress; ",
                                       "poll ncclCommGetAsyncError to ncclSuccess first");
    model_.reporter.report(Finding{"collective-order", message, {{"called", call.site()}}});
    refuse(Status::InvalidValue, message);
  }
  require(communicator->clique && communicator->clique->is_complete());
  return communicator;
}

void Communicators::request(Call& call, Group& group, Handle handle, Handle stream,
                            Collective collective) {
  const CommunicatorPtr communicator = use(call, handle);
  const int size = communicator->clique->size;
  if (collective.other < 0 || collective.other >= size) {
    refuse(Status::InvalidValue, "there is no rank ", collective.other, " among ", size);
  }
  if (collective.count == 0 && !collective.is_point_to_point()) return;
  // NCCL makes the communicator's device current, which decides whose default stream is meant.
  const ScopedValue current(call.thread().device, communicator->device);
  const StreamPtr target = model_.streams.use_for_work(call, stream);
  if (target->device() != communicator->device) {
    model_.refuse_wrong_device(
        call,
        concat(call.name(), " for ", communicator->name(), " on device ", communicator->device),
        *target);
  }
  collective.site = call.site();
  collective.uses = uses_of(collective, communicator->rank, size, model_.memory);
  group.requests.push_back(
      {communicator, target, std::make_shared<Collective>(std::move(collective))});
}

bool Communicators::end_group(Call& call, const Group& group) {
  std::vector<CommunicatorPtr> busy = launch_group(model_, call, group.requests, ++group_count_);
  busy.insert(busy.end(), group.joining.begin(), group.joining.end());
  bool done = true;
  for (const CommunicatorPtr& communicator : busy) {
    if (!communicator->blocking) {
      communicator->in_progress = true;
      communicator->polled = done = false;
      continue;
    }
    for (Awaited& awaited : std::exchange(communicator->unfinished, {})) {
      awaited.done = [&, ready = awaited.done] { return communicator->aborted || ready(); };
      done &= model_.waiting.until(call, awaited);
    }
  }
  return done;
}

// The first poll never finds a call finished.
Communicators::State Communicators::poll(Call& call, Handle handle) {
  Communicator& communicator = *communicators_.at(handle);
  if (communicator.clique) {
    for (const auto& [rank, device] : communicator.clique->devices) {
      if (model_.scheduler.is_dead(device)) return State::PeerDied;
    }
  }
  if (!communicator.in_progress) return State::Ready;
  if (!std::exchange(communicator.polled, true)) return State::InProgress;
  for (; !communicator.unfinished.empty(); communicator.unfinished.pop_back()) {
    if (!model_.waiting.poll(call, communicator.unfinished.back())) return State::InProgress;
  }
  for (const StreamPtr& stream : std::exchange(communicator.unpolled, {})) {
    stream->unpolled_collective = nullptr;
  }
  communicator.in_progress = false;
  return State::Ready;
}

void Communicators::finish(Call& call, const Communicator& communicator) {
  if (!communicator.last) return;
  model_.waiting.for_marks(call, std::array{communicator.last},
                           [&] { return "the work of " + communicator.name(); });
}

bool Communicators::finalize(Call& call, Handle handle) {
  const CommunicatorPtr communicator = use(call, handle);
  if (communicator->blocking) {
    finish(call, *communicator);
    return true;
  }
  communicator->unfinished.push_back(
      {[last = communicator->last] { return !last || last->reached; },
       [name = communicator->name()] { return "the work of " + name; }});
  return end_group(call, {.joining = {communicator}});
}

void Communicators::align_captures(Handle handle) {
  for (auto& [ends, channel] : communicators_.at(handle)->clique->channels)
    channel.align_captures();
}

void Communicators::interrupt(Handle handle) {
  communicators_.at(handle)->aborted = true;
  model_.scheduler.note_progress();
}

void Communicators::destroy(Call& call, Handle handle, bool abort) {
  const CommunicatorPtr communicator = communicators_.at(handle);
  communicator->aborted |= abort;
  for (const StreamPtr& stream : communicator->unpolled) stream->unpolled_collective = nullptr;
  const std::shared_ptr<const CallSite*>& held = communicator->held_by_graphs;
  const CallSite* site = call.site();
  // A stalled device would never finish what an abort has released.
  if (!abort || held.use_count() > 1) finish(call, *communicator);
  const auto blame_graph = [&] {
    return Finding{
        "teardown-order",
        concat(site->call, " waits for ever, because a graph still holds ", communicator->name(),
               "; first destroy every graph that uses it, and every instance of those"),
        {{"called", site}, {"captured by", *held}}};
  };
  model_.waiting.until(call,
                       {.done = [&] { return held.use_count() == 1; },
                        .describe = [&] { return "the graphs that hold " + communicator->name(); },
                        .cause = blame_graph});
  communicators_.take(handle);
}

}  // namespace draftgraph::mock
