#include "execution/executor.hpp"

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::mock {
namespace {

constexpr std::size_t kSignalsKept = 16;

// The signed difference survives the counters wrapping.
bool has_reached(std::uint32_t counter, std::uint32_t target) {
  return static_cast<std::int32_t>(counter - target) >= 0;
}

bool does_something(const Step& step) {
  return std::holds_alternative<Compute>(step) || std::holds_alternative<HostFunction>(step);
}

bool writes_for_the_host(const Work& work) {
  return std::ranges::any_of(work.uses, [&](const Use& use) {
    const bool by_a_twin = use.mode == UseMode::Pointer && !work.steps.empty();
    return (use.mode == UseMode::Write || by_a_twin) && use.allocation->is_visible_to_host();
  });
}

void tick(Lane& lane, std::uint64_t ticks = 1) {
  lane.clock.raise(lane.timeline->index, lane.timeline->tick += ticks);
}

Accessor accessor_of(const Lane& lane, std::uint64_t ticks_ahead) {
  const Job& job = lane.jobs.front();
  return {job.work->label, job.replayed_at, lane.name, lane.timeline->index,
          lane.timeline->tick + ticks_ahead};
}

const Wait* current_wait(const Lane& lane) {
  const bool is_at_a_gate = lane.jobs.front().gate && !lane.progress.through_gate;
  if (lane.progress.wait_ends == kNever || is_at_a_gate) return nullptr;
  return &std::get<Wait>(lane.jobs.front().work->steps[lane.progress.step]);
}

}  // namespace

bool Executor::start(Lane& lane) {
  Job& job = lane.jobs.front();
  for (; !job.after.empty(); job.after.pop_back()) {
    if (!job.after.back()->reached) return false;
    lane.clock.join(job.after.back()->clock);
    lane.before_last_kernel.join(job.after.back()->clock);
  }
  if (job.host_knew != lane.host_knew) {
    lane.host_knew = job.host_knew;
    lane.clock.join(*job.host_knew);
    lane.before_last_kernel.join(*job.host_knew);
  }
  tick(lane, 0);
  if (job.gate) job.gate->arrive(lane.clock);
  return lane.progress.started = true;
}

Executor::Result Executor::advance(Lane& lane, Time now) {
  Lane::Progress& progress = lane.progress;
  const Job& job = lane.jobs.front();
  if (!progress.started) {
    if (!start(lane)) return Result::Blocked;
    if (job.gate) return Result::Moved;
  }
  if (job.gate && !progress.through_gate) {
    if (!job.gate->is_open()) {
      const std::optional<Time> patience = job.gate->patience();
      if (patience && progress.wait_ends == kNever) progress.wait_ends = now + *patience;
      return Result::Blocked;
    }
    progress.wait_ends = kNever;
    job.gate->leave(lane.clock);
    progress.through_gate = true;
  }
  if (!job.work) {
    lane.before_last_kernel = lane.clock;
    return Result::JobDone;
  }

  const std::vector<Step>& steps = job.work->steps;
  if (progress.step < steps.size()) {
    const Step& step = steps[progress.step];
    if (!progress.checked && does_something(step)) check_uses(lane);
    const bool is_bookkeeping =
        job.work->kind == WorkKind::Allocate || job.work->kind == WorkKind::Free;
    const bool skip = !is_bookkeeping && (progress.skipped || *lane.fault || !runs_code_);
    if (!skip && !std::visit([&](const auto& each) { return run(lane, each, now); }, step)) {
      return Result::Blocked;
    }
    progress.wait_ends = kNever;
    tick(lane);
    if (++progress.step < steps.size()) return Result::Moved;
  }
  if (!progress.checked) check_uses(lane);
  tick(lane);
  if (host_is_watching_ && writes_for_the_host(*job.work)) host_.learn(lane.clock);
  if (job.work->kind != WorkKind::Kernel) lane.before_last_kernel = lane.clock;
  return Result::JobDone;
}

// Declared uses last from the first step that computes to the last, so that they come after the
// waits that lead a launch and before the signals that end it.
void Executor::check_uses(Lane& lane) {
  const Work& work = *lane.jobs.front().work;
  std::size_t last = work.steps.size();
  while (last > lane.progress.step + 1 && !does_something(work.steps[last - 1])) --last;
  const Accessor accessor = accessor_of(lane, std::max<std::size_t>(last - lane.progress.step, 1));
  for (const Use& use : work.uses) {
    const VectorClock& clock =
        use.mode == UseMode::EarlyRead ? lane.before_last_kernel : lane.clock;
    lane.progress.skipped |= !checker_.check_use(accessor, use, clock);
  }
  for (const Use& use : work.uses) {
    if (use.mode != UseMode::Reach) use.allocation->history.record(accessor, use);
  }
  lane.before_last_kernel = lane.clock;
  lane.progress.checked = true;
}

bool Executor::run(Lane& lane, const Compute& compute, Time /*now*/) {
  try {
    if (compute.touches) {
      const Accessor accessor = accessor_of(lane, 1);
      std::vector<Use> uses;
      for (const auto& [address, bytes, mode] : compute.touches()) {
        if (bytes == 0) continue;
        uses.push_back(memory_.use(address, bytes,
                                   mode == AccessMode::Write ? UseMode::Write : UseMode::Read));
        checker_.check_use(accessor, uses.back(), lane.clock);
      }
      for (const Use& use : uses) use.allocation->history.record(accessor, use);
    }
    compute.run();
  } catch (const std::exception& error) {
    *lane.fault = error.what();
  }
  return true;
}

bool Executor::run(Lane& lane, const Signal& signal, Time /*now*/) {
  if (signal.unless != nullptr && *signal.unless != 0) return true;
  std::deque<Signalled>& history = signals_[signal.counter];
  Signalled signalled{++*signal.counter, lane.clock, lane.name,
                      memory_.find(signal.counter)->number};
  const bool follows_on = !history.empty() && history.back().allocation == signalled.allocation &&
                          history.back().value + 1 == signalled.value;
  if (follows_on) {
    signalled.clock.join(history.back().clock);
  } else {
    history.clear();
  }
  if (history.size() == kSignalsKept) history.pop_front();
  history.push_back(std::move(signalled));
  return true;
}

bool Executor::run(Lane& lane, const Wait& wait, Time now) {
  if (!has_reached(*wait.counter, *wait.until)) {
    if (lane.progress.wait_ends == kNever) {
      lane.progress.wait_ends = now + std::min(wait.deadline, kNever / 2);
    }
    return *wait.status != 0;
  }
  // Only the signal that was waited for orders anything, not later ones that happen to be in.
  for (const Signalled& signalled : signals_[wait.counter]) {
    if (!has_reached(signalled.value, *wait.until)) continue;
    lane.clock.join(signalled.clock);
    break;
  }
  return true;
}

bool Executor::run(Lane& lane, const HostFunction& function, Time /*now*/) {
  std::future<void>& finished = lane.progress.host_function;
  // It may tell other threads that its stream has got here, and if it blocks, hear from them.
  const bool blocked = finished.valid();
  if (!blocked) {
    host_.learn(lane.clock);
    finished = host_functions_.start(function.run);
  }
  if (finished.wait_for(Time::zero()) != std::future_status::ready) return false;
  if (blocked) lane.clock.join(*host_.snapshot());
  finished = {};
  return true;
}

void Executor::time_out(Lane& lane) {
  if (const auto& gate = lane.jobs.front().gate; gate && !lane.progress.through_gate) {
    lane.progress.wait_ends = kNever;
    return gate->time_out();
  }
  const Wait* wait = current_wait(lane);
  if (*wait->status == 0) *wait->status = wait->failure;
}

std::string Executor::awaited(const Lane& lane) const {
  const Job& job = lane.jobs.front();
  if (!job.after.empty()) {
    const std::optional<StreamName>& source = job.after.back()->recorded_on;
    return source ? "an event recorded on " + source->text() : "earlier work on another stream";
  }
  if (job.gate && !job.gate->is_open()) return job.gate->awaited();
  const Wait* wait = current_wait(lane);
  if (wait == nullptr) return "its host function to return";
  const auto history = signals_.find(wait->counter);
  const bool has_sender = history != signals_.end() && !history->second.empty();
  return concat("signal ", *wait->until, " on a counter in ", memory_.find(wait->counter)->text(),
                ", which has had ", *wait->counter,
                has_sender ? ", the last from " + history->second.back().by.text() : "");
}

}  // namespace draftgraph::mock
