#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "draftgraph/export.hpp"
#include "draftgraph/membership.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph {

// This process's ranks, each with a thread to drive it.
class DRAFTGRAPH_API RankGroup {
 public:
  static constexpr int kMaxRanks = 64;

  // All ranks, as threads. Rank i runs on devices[i], and ranks may share a device.
  RankGroup(const std::shared_ptr<Driver>& driver, const std::vector<int>& devices,
            const Deadlines& deadlines = {}, const TransportOptions& transport = {});
  // Collective. One rank, whose peers are other processes, on this machine or others.
  RankGroup(const std::shared_ptr<Driver>& driver, const Membership& membership,
            const Deadlines& deadlines = {}, const TransportOptions& transport = {});
  // So that a list of devices in braces is never taken for a Membership.
  RankGroup(const std::shared_ptr<Driver>& driver, std::initializer_list<int> devices,
            const Deadlines& deadlines = {}, const TransportOptions& transport = {})
      : RankGroup(driver, std::vector(devices), deadlines, transport) {}
  ~RankGroup();
  RankGroup(const RankGroup&) = delete;
  RankGroup& operator=(const RankGroup&) = delete;

  int world_size() const noexcept { return ranks_.front()->world_size(); }
  // In order of their indices.
  const std::vector<std::shared_ptr<Rank>>& local_ranks() const noexcept { return ranks_; }
  // By its index in the world. It must be in this process.
  const std::shared_ptr<Rank>& rank(int index) const;

  // Distinct cards among all ranks, by UUID.
  int card_count() const noexcept { return card_count_; }
  // What results from this group can show: "cpu-model", "one-gpu" or "two-gpu".
  std::string_view evidence() const;

  // Runs `task` for this process's ranks at once, the first on the calling thread, and waits for
  // them. The first failure releases the ranks that wait, in every process, and is the one
  // rethrown. Between processes it is collective.
  void run(const std::function<void(Rank&)>& task);

 private:
  class DRAFTGRAPH_HIDDEN Threads;
  std::vector<std::shared_ptr<Rank>> ranks_;
  int card_count_ = 0;
  std::unique_ptr<Threads> threads_;
};

}  // namespace draftgraph
