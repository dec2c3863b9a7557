#pragma once

#include <chrono>
#include <functional>
#include <utility>
#include <vector>

#include "draftgraph/rank.hpp"

namespace draftgraph::bench {

// In ms, one for each repeat.
using Times = std::vector<double>;

double median(Times times);

// The host's clock.
class Stopwatch {
 public:
  // Since the last call, or since it was made.
  double lap_ms() {
    const Clock::time_point now = Clock::now();
    return std::chrono::duration<double, std::milli>(now - std::exchange(last_, now)).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

// Collective. Primes and captures `step`, and returns the device time of each warm replay.
// `between` enqueues work before each replay, which is not timed.
Times time_graph(Rank& rank, const Step& step, int replays,
                 const std::function<void()>& between = {});

// Collective. Bytes moved per second by the best of several large reads and copies.
double measure_bandwidth(Rank& rank);

}  // namespace draftgraph::bench
