#include "model/scheduler.hpp"

#include <algorithm>

namespace draftgraph::mock {
namespace {

// Runs a command, or returns false if its queue has to wait.
struct TryCommand {
  Queue& queue;

  bool operator()(const Compute& compute) const {
    try {
      if (!queue.fault) compute.run();
    } catch (const std::exception& error) {
      queue.fault = error.what();
    }
    return true;
  }
  bool operator()(const Signal& signal) const {
    ++*signal.counter;
    return true;
  }
  bool operator()(const Wait& wait) const {
    // The signed difference survives the counters wrapping.
    const bool reached = static_cast<std::int32_t>(*wait.counter - *wait.until) >= 0;
    return reached || *wait.status != 0 || queue.fault;
  }
  bool operator()(const Stamp& stamp) const {
    *stamp.time = Clock::now();
    return true;
  }
  bool operator()(const AwaitStamp& await) const { return await.time->has_value(); }
};

const Command& head(const Queue& queue) { return (*queue.programs.front())[queue.next_command]; }

bool advance(Queue& queue) {
  bool moved = false;
  while (!queue.programs.empty() && std::visit(TryCommand{queue}, head(queue))) {
    moved = true;
    queue.stalled_since.reset();
    if (++queue.next_command == queue.programs.front()->size()) {
      queue.programs.pop_front();
      queue.next_command = 0;
    }
  }
  return moved;
}

}  // namespace

void Scheduler::submit(const std::shared_ptr<Queue>& queue, Program program) {
  if (program->empty()) return;
  if (queue->programs.empty()) busy_.push_back(queue);
  queue->programs.push_back(std::move(program));
  changed_.notify_all();
}

void Scheduler::run_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& done) {
  while (!done()) {
    if (run_what_is_ready()) {
      changed_.notify_all();
    } else {
      changed_.wait_until(lock, expire_waits());
    }
  }
}

bool Scheduler::is_idle(int device) const {
  return std::ranges::none_of(busy_, [&](const auto& queue) { return queue->device == device; });
}

bool Scheduler::run_what_is_ready() {
  bool moved = false;
  for (const auto& queue : busy_) moved |= advance(*queue);
  busy_.remove_if([](const auto& queue) { return queue->programs.empty(); });
  return moved;
}

// A wait's clock starts only when nothing can run, so slow twins do not count against it.
Clock::time_point Scheduler::expire_waits() {
  const Clock::time_point now = Clock::now();
  Clock::time_point earliest = now + std::chrono::seconds(1);
  for (const auto& queue : busy_) {
    const Wait* wait = std::get_if<Wait>(&head(*queue));
    if (wait == nullptr) continue;
    const Clock::time_point since = queue->stalled_since.value_or(now);
    queue->stalled_since = since;
    if (since + wait->deadline <= now) *wait->status = wait->failure;
    earliest = std::min(earliest, since + wait->deadline);
  }
  return earliest;
}

}  // namespace draftgraph::mock
