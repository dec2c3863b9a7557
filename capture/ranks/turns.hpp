#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace draftgraph {

// Lets a driver run a RankGroup's threads one at a time, in an order that it can repeat. Knowing
// what every thread waits for, it also knows at once when they are stuck.
class Turns {
 public:
  virtual ~Turns() = default;

  // Each rank's thread brackets its task with these.
  virtual void enter(int rank) noexcept = 0;
  virtual void leave(int rank) noexcept = 0;

  // Lets the others run until `done`, which any thread may call. Returns true if the deadline must
  // pass first. A driver that has lost sight of a thread returns false early, and the caller waits
  // by itself.
  virtual bool times_out(const std::function<bool()>& done,
                         const std::function<std::string()>& awaited,
                         std::chrono::nanoseconds deadline) = 0;
};

}  // namespace draftgraph
