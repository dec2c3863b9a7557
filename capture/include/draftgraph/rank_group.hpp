#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "draftgraph/rank.hpp"

namespace draftgraph {

struct Deadlines {
  std::chrono::milliseconds host{60'000};    // a silent rank at a rendezvous
  std::chrono::milliseconds device{10'000};  // a kernel waiting for a peer
};

// This process's ranks, each with a thread to drive it.
class RankGroup {
 public:
  static constexpr int kMaxRanks = 64;

  // Rank i runs on devices[i]. Ranks may share a device.
  RankGroup(const std::shared_ptr<Driver>& driver, const std::vector<int>& devices,
            const Deadlines& deadlines = {});
  ~RankGroup();
  RankGroup(const RankGroup&) = delete;
  RankGroup& operator=(const RankGroup&) = delete;

  int world_size() const noexcept { return static_cast<int>(ranks_.size()); }
  const std::shared_ptr<Rank>& rank(int index) const { return ranks_.at(index); }

  // What results from this group can show: "cpu-model", "one-gpu" or "two-gpu".
  std::string_view evidence() const;

  // Runs `task` for all ranks at once, rank 0 on the calling thread, and waits for them. The first
  // failure releases the ranks that wait at a rendezvous and is the one rethrown.
  void run(const std::function<void(Rank&)>& task);

 private:
  class Threads;
  std::shared_ptr<Rendezvous> rendezvous_;
  std::vector<std::shared_ptr<Rank>> ranks_;
  std::unique_ptr<Threads> threads_;
};

}  // namespace draftgraph
