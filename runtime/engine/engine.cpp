#include "draftgraph/engine.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "common/limits.hpp"
#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"
#include "engine/acceptance.hpp"
#include "engine/engine_probe.hpp"
#include "engine/phase_range.hpp"
#include "engine/rank_agreement.hpp"
#include "engine/round_profile.hpp"
#include "engine/tally.hpp"
#include "engine/target.hpp"
#include "engine/worker_group.hpp"

namespace draftgraph {
namespace {

TargetSpec within(TargetSpec spec, int max_context) {
  spec.max_context = std::min(spec.max_context, max_context);
  return spec;
}

EngineOptions with_context(EngineOptions options, int max_context) {
  options.max_context = max_context;
  return options;
}

template <typename Action>
void add_time(double& ms, const Action& action) {
  const auto began = std::chrono::steady_clock::now();
  action();
  ms += std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began).count();
}

}  // namespace

// A step reports one job. The device may be one job further.
class Engine::State {
 public:
  State(std::shared_ptr<RankGroup> group, const Checkpoint& target, const Checkpoint* drafter,
        const EngineOptions& options, const DrafterSpec& drafted)
      : spec_(within(describe(target), options.max_context)),
        use_graphs_(options.use_graphs),
        most_unread_(options.run_ahead ? kMostUnreadJobs : 1),
        workers_(std::move(group), target, drafter,
                 with_context(options, spec_.max_context + drafted.spare_positions),
                 drafted.drafts),
        seed_(workers_.ask(
            [&](Worker& worker) { return agree_on_seed(worker.rank(), options.seed); })),
        scheduler_(workers_, options, drafted, spec_.stop_tokens, seed_),
        warnings_(find_caveats(target, drafter, drafted, spec_.max_context)) {
    for (const std::string& warning : workers_.first().warnings()) {
      if (std::ranges::count(warnings_, warning) == 0) warnings_.push_back(warning);
    }
    stats_.verified.resize(drafted.drafts);
    stats_.accepted.resize(drafted.drafts);
    if (options.schedule_drafts) {
      try {
        round_costs_ = workers_.ask(profile_rounds);
      } catch (...) {
        workers_.drain();
        throw;
      }
      scheduler_.schedule_drafts(DraftBudget(round_costs_));
    }
    if (workers_.parks()) become(Wakefulness::Idle);
  }

  ~State() {
    if (scheduler_.unread_jobs() > 0 || failure_) workers_.drain();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  std::int64_t submit(Request request) {
    refuse_if_inherited(*workers_.first().rank().driver());
    spec_.check(request);
    request.sampling = with_default_penalties(request.sampling, spec_);
    return scheduler_.submit(std::move(request));
  }

  bool cancel(std::int64_t request) { return scheduler_.cancel(request); }
  bool idle() const noexcept { return scheduler_.idle(); }

  std::vector<Progress> step() {
    if (failure_) std::rethrow_exception(failure_);
    if (is_asleep()) fail(ErrorCode::Misuse, "the engine is asleep; wake it first");
    if (idle()) return {};
    if (wakefulness_ != Wakefulness::Working) become(Wakefulness::Working);
    remembering_failure([&] {
      add_time(stats_.host_ms.plan, [&] { start_jobs(); });
      if (scheduler_.unread_jobs() > 0) finish_job();
    });
    std::vector<Progress> progress = scheduler_.take_progress();
    for (const Progress& one : progress) {
      tally_progress(stats_, one);
      if (one.round) ++request_rounds_;
    }
    tidy_up();
    return progress;
  }

  void check() {
    if (failure_) std::rethrow_exception(failure_);
    refuse_during_capture("checking an engine");
    remembering_failure([&] {
      workers_.run([](Worker& worker) {
        worker.rank().synchronize();
        worker.rank().agree("to check its engine");
      });
    });
  }

  void sleep() {
    if (failure_) std::rethrow_exception(failure_);
    become(Wakefulness::Asleep);
  }

  void wake() {
    if (failure_) std::rethrow_exception(failure_);
    if (is_asleep()) become(workers_.parks() && idle() ? Wakefulness::Idle : Wakefulness::Working);
  }

  bool is_asleep() const noexcept { return wakefulness_ == Wakefulness::Asleep; }
  std::uint64_t seed() const noexcept { return seed_; }
  const WorkerGroup& workers() const noexcept { return workers_; }
  const std::vector<RoundCost>& round_costs() const noexcept { return round_costs_; }
  const std::vector<std::string>& warnings() const noexcept { return warnings_; }

  EngineStats stats() const {
    EngineStats now = stats_;
    now.waiting = scheduler_.waiting();
    now.running = scheduler_.running();
    now.preemptions = scheduler_.preemptions();
    const GraphStats& graphs = workers_.first().graph_stats();
    now.graphs.captures = graphs.captures;
    now.graphs.capture_ms = graphs.capture_ms;
    now.graphs.bytes = graphs.bytes;
    now.memory = workers_.first().rank().memory_use();
    judge_acceptance(now, request_rounds_, workers_.first().drafter());
    return now;
  }

  void reset() {
    remembering_failure([&] {
      const std::vector<KeptSlot> kept = scheduler_.rewind();
      workers_.run([&](Worker& worker) { worker.reset(kept); });
    });
    failure_ = nullptr;
  }

 private:
  template <typename Action>
  void remembering_failure(const Action& action) {
    try {
      action();
    } catch (...) {
      failure_ = std::current_exception();
      throw;
    }
  }

  void start_jobs() {
    while (scheduler_.unread_jobs() < most_unread_) {
      const std::optional<Job> job = in_phase("plan", [&] { return scheduler_.plan(); });
      if (!job) return;
      workers_.run([&](Worker& worker) { worker.start(*job); });
    }
  }

  void finish_job() {
    JobResult result;
    add_time(stats_.host_ms.wait,
             [&] { result = workers_.ask([](Worker& worker) { return worker.finish(); }); });
    tally_job(stats_, result, use_graphs_);
    scheduler_.report(std::move(result.outcomes));
  }

  // The step's results must reach the caller. A failure that matters is kept for the next step.
  void tidy_up() noexcept {
    try {
      remembering_failure(
          [&] { add_time(stats_.host_ms.plan, [&] { scheduler_.release_slots(); }); });
      if (workers_.parks() && idle()) become(Wakefulness::Idle);
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  }

  void become(Wakefulness wanted) {
    refuse_during_capture("moving an engine's memory");
    // Should this fail halfway, the next step wakes what has gone to sleep.
    if (!is_asleep()) wakefulness_ = Wakefulness::Idle;
    try {
      workers_.run([&](Worker& worker) { worker.become(wanted); });
    } catch (const Error& error) {
      // A lack of memory leaves the ranks in step.
      if (error.code() != ErrorCode::OutOfMemory) failure_ = std::current_exception();
      throw;
    }
    wakefulness_ = wanted;
  }

  TargetSpec spec_;
  bool use_graphs_;
  int most_unread_;
  WorkerGroup workers_;
  std::uint64_t seed_;
  Scheduler scheduler_;
  std::vector<std::string> warnings_;
  std::vector<RoundCost> round_costs_;
  EngineStats stats_;
  std::uint64_t request_rounds_ = 0;
  std::exception_ptr failure_;
  Wakefulness wakefulness_ = Wakefulness::Working;
};

Engine::Engine(std::shared_ptr<RankGroup> group, const Checkpoint& target,
               const Checkpoint* drafter, const EngineOptions& options) {
  expect_within("max_batch", options.max_batch, 1, kMaxBatch);
  expect_within("max_context", options.max_context, 2, kMaxContext);
  expect_within("kv_tokens", options.kv_tokens, 1, kMaxKvTokens);
  expect_within("host_kv_tokens", options.host_kv_tokens, 0, kMaxKvTokens);
  expect_within("max_waiting", options.max_waiting, 1, std::numeric_limits<int>::max());
  expect_within("prefill_tokens", options.prefill_tokens, 1, kLargestChunk);
  if (options.round_ms && !options.schedule_drafts)
    fail(ErrorCode::InvalidInput, "round_ms is for schedule_drafts");
  if (options.host_kv_tokens > 0 && !options.memory.offload.kv_offload)
    fail(ErrorCode::InvalidInput, "host_kv_tokens sizes the host's tier, so it needs kv offload");
  if (options.memory.offload.kv_offload && !options.reuse_prefixes)
    fail(ErrorCode::InvalidInput,
         "kv offload keeps prefixes on the host, so it needs prefix reuse");
  expect_supported(describe(target), false);  // first, so that its drafter is not blamed
  state_ = std::make_unique<State>(std::move(group), target, drafter, options,
                                   describe_pair(target, drafter, options));
}

Engine::~Engine() = default;

std::int64_t Engine::submit(Request request) { return state_->submit(std::move(request)); }
bool Engine::cancel(std::int64_t request) { return state_->cancel(request); }
void Engine::check() { state_->check(); }
EngineStats Engine::stats() const { return state_->stats(); }
const std::vector<RoundCost>& Engine::round_costs() const noexcept { return state_->round_costs(); }
bool Engine::idle() const noexcept { return state_->idle(); }
std::vector<Progress> Engine::step() { return state_->step(); }
void Engine::reset() { state_->reset(); }
void Engine::sleep() { state_->sleep(); }
void Engine::wake() { state_->wake(); }
bool Engine::is_asleep() const noexcept { return state_->is_asleep(); }
const std::vector<std::string>& Engine::warnings() const noexcept { return state_->warnings(); }
std::uint64_t Engine::seed() const noexcept { return state_->seed(); }
const DrafterSpec& Engine::drafter() const noexcept { return state_->workers().first().drafter(); }
const std::vector<std::string>& Engine::offload_log() const noexcept {
  return state_->workers().offload_log();
}
BlockCounts Engine::kv_blocks() const { return state_->workers().first().kv_blocks(); }
const std::string& Engine::transport() const noexcept {
  return state_->workers().first().transport();
}

void EngineProbe::time_rounds(Engine& engine) noexcept {
  engine.state_->workers().first().time_rounds();
}

std::optional<double> EngineProbe::last_round_ms(const Engine& engine) noexcept {
  return engine.state_->workers().first().last_round_ms();
}

}  // namespace draftgraph
