#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "draftgraph/launch.hpp"

namespace draftgraph::mock {

using Clock = std::chrono::steady_clock;

// One recording of an event: when its stream got there, if it has.
using Timestamp = std::optional<Clock::time_point>;

struct Stamp {
  std::shared_ptr<Timestamp> time;
};

struct AwaitStamp {
  std::shared_ptr<Timestamp> time;
};

using Command = std::variant<Compute, Signal, Wait, Stamp, AwaitStamp>;
// Shared between a graph and its replays.
using Program = std::shared_ptr<const std::vector<Command>>;

// The work that a stream has been given and has not finished.
struct Queue {
  int device = 0;
  std::deque<Program> programs;
  std::size_t next_command = 0;  // within the first program
  std::optional<Clock::time_point> stalled_since;
  std::optional<std::string> fault;  // what a twin threw; sticky, like a kernel's fault
};

// Runs the queues of all devices, on whichever host thread is waiting for one of them.
// The caller holds the model's lock.
class Scheduler {
 public:
  void submit(const std::shared_ptr<Queue>& queue, Program program);
  // `lock` is released while nothing can run, so that other threads can submit what is awaited.
  void run_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& done);
  bool is_idle(int device) const;

 private:
  bool run_what_is_ready();
  // Ends the waits that are past their deadline, and returns the earliest deadline it saw.
  Clock::time_point expire_waits();

  std::list<std::shared_ptr<Queue>> busy_;
  std::condition_variable changed_;
};

}  // namespace draftgraph::mock
