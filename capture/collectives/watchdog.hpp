#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "draftgraph/group_settings.hpp"
#include "ranks/post.hpp"

namespace draftgraph {

// Gives NCCL the deadline that it lacks, and the name of the rank that it waits for.
//
// The device adds one to a count in pinned memory before each collective and after it, so the count
// is odd while one runs, whoever launched the graph. Ranks tell each other their counts.
class Watchdog {
 public:
  struct Subject {
    int rank = 0;
    int world_size = 1;
    Deadlines deadlines;
    std::uint32_t* marks = nullptr;
    std::uint32_t* status = nullptr;
    std::function<bool()> has_failed;
    std::function<void()> abort;
  };

  Watchdog(Subject subject, std::unique_ptr<Post> post);

  // Whether the collective that missed its deadline is still running.
  bool is_overdue() const;
  // Stops the clock until the result is released.
  std::shared_ptr<void> pause();
  bool has_lost_a_peer() const { return lost_a_peer_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Peer {
    std::uint32_t marks = 0;
    Clock::time_point last_heard = Clock::now();
    std::optional<Letter::Kind> departure;
  };

  void watch(const std::stop_token& stop);
  void hear_from_peers();
  int likeliest_culprit(std::uint32_t marks) const;
  void judge(std::uint32_t marks, Clock::duration waited);

  Subject subject_;
  std::unique_ptr<Post> post_;
  std::vector<Peer> peers_;
  std::atomic<bool> paused_ = false;
  std::atomic<bool> lost_a_peer_ = false;
  std::atomic<std::uint32_t> overdue_at_ = 0;  // a count, which is odd once there is one
  std::jthread thread_;                        // last, so that it stops before the rest goes
};

}  // namespace draftgraph
