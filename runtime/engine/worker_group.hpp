#pragma once

#include "engine/worker.hpp"

namespace draftgraph {

// The workers of this process's ranks, driven as one.
class WorkerGroup final : public SlotPool {
 public:
  // Collective. Loads, primes and captures. `options.max_context` already has its spare positions.
  WorkerGroup(std::shared_ptr<RankGroup> group, const Checkpoint& target, const Checkpoint* drafter,
              const EngineOptions& options, int drafts);

  Worker& first() const noexcept { return *workers_.front(); }
  const std::vector<std::string>& offload_log() const noexcept { return offload_log_; }
  // Whether a model leaves the device while the engine is idle.
  bool parks() const noexcept { return parks_; }

  // Ranks agree bit for bit, so the first speaks for all.
  template <typename Task>
  auto ask(const Task& task) {
    decltype(task(first())) answer{};
    run([&](Worker& worker) {
      auto result = task(worker);
      if (&worker == &first()) answer = std::move(result);
    });
    return answer;
  }
  void run(const std::function<void(Worker&)>& task);
  // Kernels write to their peers' memory, so with work in flight this comes before any free.
  void drain() noexcept;

  int available_blocks() override;
  bool has_room(const Transcript& transcript, int blocks) override;
  int add(const Transcript& transcript, SlotSize size) override;
  void resize(std::span<const SlotSize> sizes) override;
  void release(int slot, std::span<const std::int32_t> context) override;

 private:
  std::unique_ptr<Worker>& worker_of(const Rank& rank);
  void capture();

  std::shared_ptr<RankGroup> group_;
  std::vector<std::unique_ptr<Worker>> workers_;
  bool parks_ = false;
  std::vector<std::string> offload_log_;
};

}  // namespace draftgraph
