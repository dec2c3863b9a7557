#include "bench/whole_round.hpp"

#include "bench/engine_steps.hpp"
#include "common/limits.hpp"
#include "common/slices.hpp"
#include "engine/round_profile.hpp"

namespace draftgraph::bench {
namespace {

constexpr int kWarmups = 3;
constexpr int kMaxRounds = 1000;

void expect_no_failure(const std::vector<Outcome>& outcomes) {
  for (const Outcome& outcome : outcomes) expect_finish(outcome.failure, Finish::NotYet);
}

}  // namespace

// It drives the worker behind an Engine, which would run rounds between a batch's prompts.
WholeRound::WholeRound(std::shared_ptr<Rank> rank, ModelShape shape, const std::vector<Load>& loads,
                       int rounds, bool schedules)
    : rank_(std::move(rank)), shape_(std::move(shape)), rounds_(rounds) {
  expect_within("the rank count", rank_->world_size(), 1, 1);
  expect_within("the round count", rounds, 1, kMaxRounds);
  room_ = Room::for_loads(loads, growth());
  worker_ =
      std::make_unique<Worker>(rank_, *random_target(shape_), random_drafter(shape_).get(),
                               EngineOptions{.max_batch = std::max(kUsualMaxBatch, room_.slots),
                                             .max_context = room_.max_context,
                                             .kv_tokens = room_.kv_tokens,
                                             .reuse_prefixes = false,
                                             .schedule_drafts = schedules});
  worker_->time_rounds();
  worker_->prime();
  worker_->capture();
  if (schedules) costs_ = profile_rounds(*worker_);
}

WholeRound::~WholeRound() = default;

// If every draft is accepted.
int WholeRound::growth() const { return (kWarmups + rounds_) * (shape_.drafts + 1); }

std::vector<BatchEntry> WholeRound::prefill(const Load& load) {
  room_.expect_fits(load, growth());
  for (int slot = 0; slot < room_.slots; ++slot) worker_->release(slot);
  std::vector<BatchEntry> entries;
  for (int slot = 0; slot < load.batch; ++slot) {
    const int context = load.context_of(slot);
    const Transcript transcript(request_of(shape_, load, slot, growth()));
    worker_->add(transcript, {slot, pages_for(context + growth())});
    entries.push_back({slot, transcript.end()});
    for (int start = 0; start < context; start += kLargestChunk) {
      const int end = std::min(start + kLargestChunk, context);
      const Chunk chunk{
          {slot, start, end - start}, std::span(transcript.context()).first(end), end == context};
      worker_->start({.chunks = {chunk}});
      expect_no_failure(worker_->finish().outcomes);
    }
  }
  return entries;
}

Times WholeRound::time(const Load& load, const std::vector<int>& rows) {
  if (!rows.empty())
    expect_within<std::ptrdiff_t>("the count of rounds", std::ssize(rows), rounds_, rounds_);
  // As in an engine, a batch that is too large for one round takes several, which are added up.
  const std::vector<BatchEntry> entries = prefill(load);
  std::vector<Job> jobs;
  for (const auto [first, count] :
       cut_into_slices(load.batch, worker_->sizes().batches().sizes().back()))
    jobs.push_back({{entries.begin() + first, entries.begin() + first + count}});
  const auto each = static_cast<int>(jobs.size());
  const auto round_of = [&](int job) { return job / each - kWarmups; };
  const auto start = [&](int job) {
    if (!rows.empty()) jobs[job % each].rows = rows[std::max(round_of(job), 0)];
    worker_->start(jobs[job % each]);
  };
  // The next job is always queued, so that no launch's cost falls between the events.
  Times times(rounds_);
  std::vector<Outcome> outcomes;
  start(0);
  for (int job = 0; round_of(job) < rounds_; ++job) {
    if (round_of(job + 1) < rounds_) start(job + 1);
    std::ranges::move(worker_->finish().outcomes, std::back_inserter(outcomes));
    if (round_of(job) >= 0) times[round_of(job)] += expect_timed(worker_->last_round_ms());
  }
  expect_no_failure(outcomes);
  return times;
}

}  // namespace draftgraph::bench
