#include "execution/scheduler.hpp"

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::mock {
namespace {

// As on a GPU, the host can be only so far ahead. This bounds the model's memory.
constexpr std::size_t kMaxPending = 4096;

}  // namespace

Scheduler::Scheduler(int devices, std::uint64_t seed, Executor& executor)
    : executor_(executor), random_(seed), devices_(devices) {}

void Scheduler::submit(const LanePtr& lane, Job job) {
  if (lane->jobs.empty()) busy_.push_back(lane);
  job.host_knew = executor_.host().snapshot();
  lane->last = job.done;
  lane->jobs.push_back(std::move(job));
  ++pending_;
  ++progress_;
  while (pending_ > kMaxPending && run_some()) {
  }
}

// A try that finds nothing to run draws no number, since how often that happens depends on timing.
bool Scheduler::run_some() {
  for (std::size_t tried = 0; tried < busy_.size(); ++tried) {
    const std::size_t place = (next_pick_ + tried) % busy_.size();
    Lane& lane = *busy_[place];
    if (!advance(lane)) continue;
    next_pick_ = random_() / 2;
    // Runs of very different lengths give both fine interleavings and long leads.
    constexpr std::array kRunLengths{1, 1, 1, 2, 2, 4, 16, 64};
    for (int steps = kRunLengths[choose(kRunLengths.size())];
         --steps > 0 && !lane.jobs.empty() && advance(lane);) {
    }
    if (lane.jobs.empty()) {
      Mark& idle = *devices_[lane.name.device].idle_lanes;
      idle.clock.join(lane.clock);
      idle.seen_by_host = false;
      lane.timeline = nullptr;
      std::swap(busy_[place], busy_.back());
      busy_.pop_back();
    }
    ++progress_;
    return true;
  }
  return false;
}

bool Scheduler::is_stalled(int device) {
  Device& state = devices_[device];
  if (state.finished >= state.stalls_at) {
    state.stalls_at = kNotPlanned;
    state.stalled_until = state.stall >= kNever / 2 ? kNever : now_ + state.stall;
  }
  return now_ < state.stalled_until;
}

bool Scheduler::advance(Lane& lane) {
  const int device = lane.name.device;
  if (!is_dead(device)) {
    if (is_stalled(device)) return false;
    if (!lane.timeline) lane.timeline = timelines_.lease(lane.clock, *lane.jobs.front().host_knew);
    const Executor::Result result = executor_.advance(lane, now_);
    if (result != Executor::Result::JobDone) return result == Executor::Result::Moved;
    if (!devices_[device].fault) devices_[device].fault = *lane.fault;
    if (lane.jobs.front().work) ++devices_[device].finished;
  }
  finish_job(lane);
  return true;
}

void Scheduler::finish_job(Lane& lane) {
  const MarkPtr& done = lane.jobs.front().done;
  done->reached = true;
  if (done.use_count() > 1) {
    done->clock = lane.clock;
    done->time = std::chrono::steady_clock::now();
  }
  lane.jobs.pop_front();
  lane.progress = {};
  --pending_;
}

std::vector<MarkPtr> Scheduler::marks_on(int device) const {
  std::vector<MarkPtr> marks{devices_[device].idle_lanes};
  for (const LanePtr& lane : busy_) {
    if (lane->name.device == device) marks.push_back(lane->last);
  }
  return marks;
}

std::vector<MarkPtr> Scheduler::marks_using(const Allocation& allocation) const {
  const auto is_of_it = [&](const Use& use) { return use.allocation.get() == &allocation; };
  std::vector<MarkPtr> marks;
  for (const LanePtr& lane : busy_) {
    for (const Job& job : lane->jobs) {
      if (job.work && std::ranges::any_of(job.work->uses, is_of_it)) marks.push_back(job.done);
    }
  }
  return marks;
}

void Scheduler::host_has_seen(Mark& mark) {
  if (!std::exchange(mark.seen_by_host, true)) executor_.host().learn(mark.clock);
}

Scheduler::Timer Scheduler::next_timer() const {
  Timer next;
  for (const LanePtr& lane : busy_) {
    const Time resumes = devices_[lane->name.device].stalled_until;
    const Timer timer = resumes > now_ ? Timer{resumes, true} : Timer{lane->progress.wait_ends};
    if (timer.at < next.at) next = timer;
  }
  return next;
}

void Scheduler::end_overdue_waits() {
  for (const LanePtr& lane : busy_) {
    if (lane->progress.wait_ends <= now_) Executor::time_out(*lane);
  }
}

bool Scheduler::is_running_a_host_function() const {
  return std::ranges::any_of(
      busy_, [](const LanePtr& lane) { return lane->progress.host_function.valid(); });
}

bool Scheduler::is_waiting_at_a_gate() const {
  return std::ranges::any_of(busy_, [](const LanePtr& lane) {
    return lane->progress.started && lane->jobs.front().gate && !lane->progress.through_gate;
  });
}

void Scheduler::describe_waits(Finding& finding) const {
  std::vector<LanePtr> lanes = busy_;
  std::ranges::sort(lanes, {}, [](const LanePtr& lane) {
    return std::tuple(lane->name.device, lane->name.number, lane->name.branch);
  });
  for (const LanePtr& lane : lanes) {
    const Job& job = lane->jobs.front();
    finding.message += "; " + lane->name.text();
    if (now_ < devices_[lane->name.device].stalled_until) {
      finding.message += " is stalled";
      continue;
    }
    if (job.work) {
      finding.message += concat(", in '", job.work->label->op, "',");
      finding.places.push_back({"stuck work issued by", job.work->label->site});
    }
    finding.message += " waits for " + executor_.awaited(*lane);
  }
  for (int device = 0; device < std::ssize(devices_); ++device) {
    if (is_dead(device)) finding.message += concat("; device ", device, " is dead");
  }
}

void Scheduler::stall(int device, Time duration, std::uint64_t after) {
  devices_[device].stall = duration;
  devices_[device].stalls_at = devices_[device].finished + after;
}

void Scheduler::kill(int device, std::uint64_t after) {
  devices_[device].dies_at = devices_[device].finished + after;
}

}  // namespace draftgraph::mock
