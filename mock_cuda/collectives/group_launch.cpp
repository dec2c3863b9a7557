#include "collectives/group_launch.hpp"

#include <numeric>

#include "draftgraph/internal/fail.hpp"
#include "environment.hpp"
#include "model/model.hpp"

namespace draftgraph::mock {
namespace {

using Request = Group::Request;

struct Endpoint {
  Channel* channel = nullptr;  // the communicator keeps it alive
  std::size_t side = 0;
  Part part;
};

class CollectiveGate final : public Gate {
 public:
  explicit CollectiveGate(CommunicatorPtr communicator) : communicator_(std::move(communicator)) {}

  void add(std::shared_ptr<Meeting> meeting, std::size_t side) {
    meetings_.emplace_back(std::move(meeting), side);
  }
  void arrive(const VectorClock& clock) override {
    if (communicator_->aborted) return;
    for (const auto& [meeting, side] : meetings_) meeting->arrive(side, clock);
  }
  bool is_open() const override { return communicator_->aborted || first_incomplete() == nullptr; }
  void leave(VectorClock& clock) const override {
    for (const auto& [meeting, side] : meetings_) {
      if (meeting->complete) {
        clock.join(meeting->clock);
      } else {
        // Aborted, so its buffers may be gone by the time peers come.
        meeting->arrived[side] = false;
      }
    }
  }
  std::string awaited() const override {
    return concat(first_incomplete()->missing(), " of communicator ",
                  communicator_->clique->number);
  }
  std::optional<Time> patience() const override {
    const std::optional<Watch>& watch = communicator_->watch;
    if (!watch) return {};
    return is_overdue_ ? watch->grace : watch->deadline;
  }
  void time_out() override {
    const std::optional<Watch>& watch = communicator_->watch;
    if (!watch || is_open()) return;
    if (std::exchange(is_overdue_, true)) {
      communicator_->aborted = true;
      return watch->abort();
    }
    const Meeting& meeting = *first_incomplete();
    watch->report(
        meeting.ranks[std::ranges::find(meeting.arrived, false) - meeting.arrived.begin()]);
  }

 private:
  const Meeting* first_incomplete() const {
    for (const auto& [meeting, side] : meetings_) {
      if (!meeting->complete) return meeting.get();
    }
    return nullptr;
  }

  CommunicatorPtr communicator_;
  std::vector<std::pair<std::shared_ptr<Meeting>, std::size_t>> meetings_;
  bool is_overdue_ = false;
};

Endpoint endpoint_of(Model& model, const Request& request) {
  const Communicator& communicator = *request.communicator;
  const Collective& collective = *request.collective;
  std::pair key(-1, -1);
  std::size_t side = communicator.rank;
  if (collective.is_point_to_point()) {
    side = collective.pattern == Pattern::Send ? 0 : 1;
    key = side == 0 ? std::pair(communicator.rank, collective.other)
                    : std::pair(collective.other, communicator.rank);
  }
  auto& channels = communicator.clique->channels;
  if (!channels.contains(key)) {
    std::vector<int> ranks{key.first, key.second};
    if (!collective.is_point_to_point()) {
      ranks.resize(communicator.clique->size);
      std::iota(ranks.begin(), ranks.end(), 0);
    }
    channels.try_emplace(key, ranks, model.reporter);
  }
  return {&channels.at(key), side, {request.collective}};
}

void connect(Model& model, const Request& request, const Endpoint& endpoint) {
  if (!endpoint.channel->connect(endpoint.side)) return;
  if (request.stream->position.capture) {
    model.reporter.report(Finding{
        "unprimed",
        concat(request.collective->site->call, " connects ", request.communicator->name(),
               " to its peers inside a capture; run it once eagerly, on every rank, beforehand"),
        {{"called", request.collective->site}}});
  }
  const Channel* channel = endpoint.channel;
  request.communicator->unfinished.push_back(
      {[channel] { return channel->is_connected(); },
       [channel] {
         return concat("rank ", channel->first_unconnected(),
                       " to connect, which it does on first ",
                       "use (a thread that drives several ranks must group its calls)");
       }});
}

// As NCCL does where it has NVLS, which H100s on one board do.
void register_buffers(const Request& request, const Endpoint& endpoint) {
  const Pattern pattern = request.collective->pattern;
  const bool uses_nvls = pattern == Pattern::AllReduce || pattern == Pattern::AllGather ||
                         pattern == Pattern::ReduceScatter;
  if (!uses_nvls || setting("NCCL_GRAPH_REGISTER") == "0") return;
  Channel* channel = endpoint.channel;
  const int number = channel->begin_registration(endpoint.side);
  const std::optional<Watch>& watch = request.communicator->watch;
  request.communicator->unfinished.push_back(
      {[=] { return !channel->late_for_registration(number); },
       [=] {
         return concat("rank ", channel->late_for_registration(number).value_or(-1),
                       " to capture the same collective, whose buffers NCCL registers on all ranks "
                       "at once (a thread that drives several ranks must group its calls)");
       },
       watch ? watch->host_deadline : kNever});
}

void check_one_capture(Model& model, std::span<const Request> requests) {
  const auto name = [](const Request& request) {
    return concat(request.communicator->name(),
                  request.stream->position.capture ? " is captured on " : " is eager on ",
                  request.stream->name());
  };
  std::map<const Communicator*, const Request*> firsts;
  for (const Request& request : requests) {
    Captures::require_active(*request.stream);
    const Capture* capture = request.stream->position.capture.get();
    const Request* other = firsts.try_emplace(request.communicator.get(), &request).first->second;
    if (other->stream->position.capture.get() == capture) {
      other = &requests.front();
      if ((other->stream->position.capture == nullptr) == (capture == nullptr)) continue;
    }
    const std::string message = concat("in one group, ", name(*other), " but ", name(request),
                                       "; a group is wholly captured or wholly eager");
    model.reporter.report(
        Finding{"rank-mismatch",
                message,
                {{"issued by", other->collective->site}, {"and by", request.collective->site}}});
    refuse(Status::IllegalState, message);
  }
}

void check_self_sends(std::span<const Request> requests) {
  std::map<const Communicator*, int> unreceived;
  for (const auto& [communicator, stream, collective] : requests) {
    if (!collective->is_point_to_point() || collective->other != communicator->rank) continue;
    unreceived[communicator.get()] += collective->pattern == Pattern::Send ? 1 : -1;
  }
  for (const auto& [communicator, count] : unreceived) {
    if (count != 0)
      refuse(Status::IllegalState, "a send to oneself needs its receive in the same group");
  }
}

WorkPtr make_work(Model& model, std::span<const Request* const> requests, std::uint64_t group) {
  const CommunicatorPtr& communicator = requests.front()->communicator;
  const CallSite* site = requests.front()->collective->site;
  const bool captured = requests.front()->stream->position.capture != nullptr;
  std::vector<Endpoint> endpoints;
  std::vector<Use> uses;
  std::string name;
  for (const Request* request : requests) {
    Endpoint& endpoint = endpoints.emplace_back(endpoint_of(model, *request));
    connect(model, *request, endpoint);
    endpoint.part.group = group;
    if (captured) {
      endpoint.part.captured_as = endpoint.channel->next_captured(endpoint.side);
      register_buffers(*request, endpoint);
    }
    std::ranges::copy(request->collective->uses, std::back_inserter(uses));
    const std::string_view call = request->collective->site->call;
    if (name.find(call) == std::string::npos) name.append(name.empty() ? "" : " + ").append(call);
  }
  Work work = model.new_work(site, WorkKind::Kernel, name, communicator->device);
  work.uses = std::move(uses);
  if (captured) *communicator->held_by_graphs = site;
  work.on_issue = [communicator, endpoints,
                   hold = captured ? communicator->held_by_graphs : nullptr](Call& call, Job& job) {
    const auto gate = std::make_shared<CollectiveGate>(communicator);
    for (auto [channel, side, part] : endpoints) {
      part.thread = call.thread().number;
      part.replayed_at = job.replayed_at;
      gate->add(channel->issue(side, std::move(part)), side);
    }
    job.gate = gate;
    if (communicator->last) job.after.push_back(communicator->last);
    communicator->last = job.done;
  };
  return share(std::move(work));
}

void order(Model& model, Call& call, Stream& first, Stream& second) {
  if (&first == &second) return;
  if (first.position.capture) return Captures::follow(second, first.position);
  model.streams.submit(call, first, {});
  model.streams.submit(call, second, {.after = {first.lane->last}});
}

// The launch goes to the first request's stream, and the other streams wait on both sides of it.
void launch(Model& model, Call& call, std::span<const Request* const> requests,
            std::uint64_t group) {
  Communicator& communicator = *requests.front()->communicator;
  Stream& stream = *requests.front()->stream;
  for (const Request* request : requests) order(model, call, *request->stream, stream);
  if (stream.position.capture && stream.position.capture == communicator.last_captured.capture) {
    Captures::follow(stream, communicator.last_captured);
  }
  model.streams.enqueue(call, stream, make_work(model, requests, group));
  if (stream.position.capture) communicator.last_captured = stream.position;
  for (const Request* request : requests) order(model, call, stream, *request->stream);
}

}  // namespace

std::vector<CommunicatorPtr> launch_group(Model& model, Call& call,
                                          std::span<const Request> requests, std::uint64_t group) {
  check_one_capture(model, requests);
  check_self_sends(requests);
  std::vector<CommunicatorPtr> communicators;
  std::map<const Communicator*, std::vector<const Request*>> requests_of;
  for (const Request& request : requests) {
    std::vector<const Request*>& own = requests_of[request.communicator.get()];
    if (own.empty()) communicators.push_back(request.communicator);
    own.push_back(&request);
  }
  for (const CommunicatorPtr& each : communicators)
    launch(model, call, requests_of[each.get()], group);
  for (const Request& request : requests) {
    if (request.communicator->blocking) continue;
    request.stream->unpolled_collective = request.collective->site;
    request.communicator->unpolled.push_back(request.stream);
  }
  return communicators;
}

}  // namespace draftgraph::mock
