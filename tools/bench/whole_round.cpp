#include "bench/whole_round.hpp"

#include <numeric>

#include "bench/engine_steps.hpp"
#include "engine/worker.hpp"
#include "model/limits.hpp"

namespace draftgraph::bench {
namespace {

constexpr int kWarmups = 3;
constexpr int kMaxRounds = 1000;

}  // namespace

// It drives the worker behind an Engine, which cannot drop a batch once it has been timed.
WholeRound::WholeRound(std::shared_ptr<Rank> rank, ModelShape shape, const std::vector<Load>& loads,
                       int rounds)
    : rank_(std::move(rank)), shape_(std::move(shape)), rounds_(rounds) {
  expect_within("the rank count", rank_->world_size(), 1, 1);
  expect_within("the round count", rounds, 1, kMaxRounds);
  room_ = Room::for_loads(loads, growth());
  worker_ = std::make_unique<Worker>(rank_, *random_target(shape_), random_drafter(shape_).get(),
                                     EngineOptions{.max_batch = kMaxBatch,
                                                   .max_context = room_.max_context,
                                                   .kv_tokens = room_.kv_tokens,
                                                   .time_rounds = true,
                                                   .reuse_prefixes = false});
  worker_->prime();
  worker_->capture_rounds();
}

WholeRound::~WholeRound() = default;

// If every draft is accepted.
int WholeRound::growth() const { return (kWarmups + rounds_) * (shape_.drafts + 1); }

Times WholeRound::time(const Load& load) {
  room_.expect_fits(load, growth());
  for (int slot = 0; slot < room_.slots; ++slot) worker_->release(slot);
  std::vector<std::int32_t> slots(load.batch);
  std::iota(slots.begin(), slots.end(), 0);
  for (const int slot : slots) {
    const Request request = sampled_request(shape_, load.context, growth(), slot);
    expect_finish(worker_->prefill(slot, request, load.context + growth()).failure, Finish::NotYet);
  }

  // The next round is always queued, so that no launch's cost falls between the events.
  Times times;
  std::vector<Outcome> outcomes;
  worker_->start_round(slots);
  for (int round = -kWarmups; round < rounds_; ++round) {
    if (round + 1 < rounds_) worker_->start_round(slots);
    std::ranges::move(worker_->finish_round(), std::back_inserter(outcomes));
    if (round >= 0) times.push_back(expect_timed(worker_->last_round_ms()));
  }
  for (const Outcome& outcome : outcomes) expect_finish(outcome.failure, Finish::NotYet);
  return times;
}

}  // namespace draftgraph::bench
