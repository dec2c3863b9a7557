#pragma once

#include <span>

#include "engine/scheduler.hpp"
#include "ops/bookkeeping.hpp"

namespace draftgraph {

// Carries plans to a rank's device and results back, for rounds that overlap on the host. A graph's
// addresses are fixed, so the device counts the rounds and picks each one's place in a pinned ring.
class RoundQueue {
 public:
  static constexpr int kDepth = 2;

  // `drafts` gives the shapes of a drafter's outputs, and is empty without one.
  RoundQueue(Rank& rank, int max_batch, const DraftOutputs& drafts, bool timed);

  // For a round's launches: they read the batch's slots from plan(), leave their results in
  // report(), and end with publish().
  const Buffer& plan() const noexcept { return plan_; }
  const kernels::RoundRecord& report() const noexcept { return report_; }
  void publish(Recorder& recorder) const;

  // Collective. Enqueue exactly one such round between these two. Neither waits for the device.
  void begin(std::span<const std::int32_t> slots);
  void end();

  // These wait for the oldest round that has not been taken.
  std::vector<Outcome> take_round();
  Outcome take_prefill();
  std::optional<double> last_round_ms() const noexcept { return last_round_ms_; }
  // Forgets the rounds that have not been taken. The stream must be idle.
  void clear();

 private:
  struct Place {
    Buffer staged_plan;           // pinned
    kernels::RoundRecord report;  // in the ring
    Event began;
    Event ended;
    int requests = 0;
  };

  const Place& wait_for_oldest();

  Rank& rank_;
  bool timed_;
  Buffer plan_;
  std::vector<std::int32_t> planned_;  // what plan_ holds once the stream has caught up
  Buffer report_memory_;
  kernels::RoundRecord report_;
  Buffer ring_;
  Buffer next_place_;  // a uint32 on the device
  std::vector<Place> places_;
  std::uint64_t begun_ = 0;
  std::uint64_t taken_ = 0;
  std::optional<double> last_round_ms_;
};

}  // namespace draftgraph
