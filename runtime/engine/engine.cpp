#include "draftgraph/engine.hpp"

#include <algorithm>

#include "engine/scheduler.hpp"
#include "engine/target.hpp"
#include "engine/worker.hpp"
#include "model/limits.hpp"

namespace draftgraph {

class Engine::State {
 public:
  State(std::shared_ptr<RankGroup> group, const Checkpoint& target, const Checkpoint* drafter,
        EngineOptions options, int drafts)
      : group_(std::move(group)),
        spec_(describe(target)),
        scheduler_(options.max_batch, drafts, spec_.stop_tokens),
        workers_(group_->world_size()) {
    spec_.max_context = std::min(spec_.max_context, options.max_context);
    options.max_context = spec_.max_context + drafts;
    group_->run([&](Rank& rank) {
      workers_[rank.index()] =
          std::make_unique<Worker>(group_->rank(rank.index()), target, drafter, options);
    });
    if (!options.use_graphs) return;
    for (const auto& worker : workers_) worker->capture_rounds();
  }

  std::int64_t submit(Request request) {
    spec_.check(request);
    return scheduler_.submit(std::move(request));
  }

  bool idle() const noexcept { return scheduler_.idle(); }

  std::vector<Progress> step() {
    if (failure_) std::rethrow_exception(failure_);
    if (idle()) return {};
    try {
      const Request* next = scheduler_.next_to_admit();
      if (next != nullptr && workers_.front()->has_room(scheduler_.positions_needed(*next))) {
        return {prefill(Request(*next))};
      }
      return run_round();
    } catch (...) {
      failure_ = std::current_exception();
      throw;
    }
  }

 private:
  // Ranks agree bit for bit, so the first speaks for all.
  template <typename Task>
  auto on_every_worker(const Task& task) {
    decltype(task(*workers_.front())) first;
    group_->run([&](Rank& rank) {
      auto result = task(*workers_[rank.index()]);
      if (rank.index() == 0) first = std::move(result);
    });
    return first;
  }

  Progress prefill(const Request& request) {
    const int positions = scheduler_.positions_needed(request);
    const int slot = scheduler_.admit();
    return advance(slot, on_every_worker([&](Worker& worker) {
                     return worker.prefill(slot, request, positions);
                   }));
  }

  std::vector<Progress> run_round() {
    const std::vector<std::int32_t> slots = scheduler_.running_slots();
    std::vector<Outcome> outcomes =
        on_every_worker([&](Worker& worker) { return worker.run_round(slots); });
    std::vector<Progress> progress;
    progress.reserve(slots.size());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      progress.push_back(advance(slots[i], std::move(outcomes[i])));
    }
    return progress;
  }

  Progress advance(int slot, Outcome outcome) {
    Progress progress = scheduler_.advance(slot, std::move(outcome));
    if (progress.finish != Finish::NotYet) {
      for (const auto& worker : workers_) worker->release(slot);
    }
    return progress;
  }

  std::shared_ptr<RankGroup> group_;
  TargetSpec spec_;
  Scheduler scheduler_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::exception_ptr failure_;
};

Engine::Engine(std::shared_ptr<RankGroup> group, const Checkpoint& target,
               const Checkpoint* drafter, const EngineOptions& options) {
  expect_within("max_batch", options.max_batch, 1, kMaxBatch);
  expect_within("max_context", options.max_context, 2, kMaxContext);
  expect_within("kv_tokens", options.kv_tokens, 1, kMaxContext * kMaxBatch);
  if (drafter != nullptr) expect_drafter_fits(*drafter, target);
  const int drafts = drafter != nullptr ? Drafter::describe(*drafter).drafts : 0;
  state_ = std::make_unique<State>(std::move(group), target, drafter, options, drafts);
}

Engine::~Engine() = default;

std::int64_t Engine::submit(Request request) { return state_->submit(std::move(request)); }
bool Engine::idle() const noexcept { return state_->idle(); }
std::vector<Progress> Engine::step() { return state_->step(); }

}  // namespace draftgraph
