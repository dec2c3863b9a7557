#include "engine/scheduler.hpp"

#include <algorithm>
#include <ranges>

#include "common/slices.hpp"
#include "draftgraph/internal/fail.hpp"
#include "engine/graph_sizes.hpp"

namespace draftgraph {
namespace {

// Whether `context` could start from enough of `chunk`'s pages to be worth another pass.
bool is_worth_waiting_for(const Chunk& chunk, std::span<const std::int32_t> context) {
  constexpr int kLeastPassRows = 128;  // a shorter pass takes as long, since it reads all weights
  const int end = chunk.span.start / kBlockTokens * kBlockTokens + kLeastPassRows;
  if (end > std::ssize(chunk.context) || end >= std::ssize(context)) return false;
  // Backwards, since prompts differ sooner in these pages than in those that were cached.
  return std::ranges::equal(std::views::reverse(context.first(end)),
                            std::views::reverse(chunk.context.first(end)));
}

}  // namespace

Scheduler::Scheduler(SlotPool& pool, const EngineOptions& options, DrafterSpec drafter,
                     std::vector<std::int32_t> stop_tokens, std::uint64_t seed)
    : pool_(pool),
      slots_(options.max_batch),
      largest_round_(largest_round(options, drafter.drafts)),
      max_waiting_(options.max_waiting),
      prefill_tokens_(options.prefill_tokens),
      reuses_prefixes_(options.reuse_prefixes),
      round_after_last_token_(options.round_after_last_token && drafter.drafts > 0),
      drafter_(std::move(drafter)),
      stop_tokens_(std::move(stop_tokens)),
      seed_(seed) {}

std::uint64_t Scheduler::seed_for(const Request& request) const {
  // Far apart, so that neighbouring seeds share no request's draws.
  constexpr std::uint64_t kStride = 0x9E3779B97F4A7C15;
  const auto derived = [&](std::uint64_t from) {
    return (from + (submitted_ + 1) * kStride) & kSeedMask;
  };
  const std::optional<std::uint64_t> given = request.sampling.seed;
  if (!given) return derived(seed_);
  // Requests share the rows by their confidences. With one seed, those would reveal each other's
  // draws, and so bias which drafts are verified.
  const auto has_it = [&](const Entries::value_type& other) {
    return other.second.transcript.request().sampling.seed == given;
  };
  const bool is_taken =
      budget_ && (std::ranges::any_of(running_, has_it) || std::ranges::any_of(waiting_, has_it));
  return is_taken ? derived(*given) : *given;
}

std::int64_t Scheduler::submit(Request request) {
  if (waiting() >= max_waiting_) {
    fail(ErrorCode::QueueFull, "the queue is full: max_waiting is ", max_waiting_,
         ", so try again once some requests have started");
  }
  request.sampling.seed = seed_for(request);
  waiting_.emplace(submitted_,
                   Entry{Transcript(std::move(request), stop_tokens_, round_after_last_token_)});
  return submitted_++;
}

bool Scheduler::cancel(std::int64_t request) {
  const auto running = running_.find(request);
  const Entries::node_type ended =
      running != running_.end() ? vacate(running, true) : waiting_.extract(request);
  if (!ended) return false;
  progress_.push_back(
      {.request = request, .finish = Finish::Cancelled, .seed = ended.mapped().transcript.seed()});
  return true;
}

auto Scheduler::vacate(Entries::iterator running, bool is_sound) -> Entries::node_type {
  const SlotState state = std::exchange(running->second.state, {});
  const std::vector<std::int32_t>& context = running->second.transcript.context();
  freed_.push_back(
      {state.slot, {context.begin(), is_sound ? context.end() - state.unfilled : context.begin()}});
  return running_.extract(running);
}

void Scheduler::release_slots() {
  for (; !freed_.empty(); freed_.pop_front()) {
    pool_.release(freed_.front().slot, freed_.front().context);
  }
}

std::optional<Job> Scheduler::plan() {
  release_slots();
  const bool has_round = is_round_due();
  if (has_round && !make_room()) return {};
  const bool has_prompts = find_prompt({});
  if (!has_round && !has_prompts) return {};
  Job job;
  Unread& unread = unread_.emplace_back();
  if (has_round) add_round(job, unread, has_prompts);
  if (has_prompts) add_chunks(job, unread);
  return job;
}

bool Scheduler::needs_round(const Entry& entry) {
  const auto& [transcript, state] = entry;
  return state.unfilled == 0 && transcript.position() + state.fewest_unread < transcript.end();
}

int Scheduler::blocks_needed(const Entry& entry, int headroom) const {
  const auto& [transcript, state] = entry;
  const int anchor = std::max(transcript.position() + state.most_unread,
                              static_cast<int>(transcript.context().size()));
  const int last_anchor = transcript.end() - 1;
  return pages_for(std::min(anchor + headroom * kBlockTokens, last_anchor) + 1 +
                   drafter_.spare_positions);
}

// Growing takes a launch between two graphs, so with blocks to spare it is done seldom.
int Scheduler::headroom(int wanted) {
  constexpr int kBlocks = 8;
  return pool_.available_blocks() - wanted >= 2 * kBlocks * (running() + 1) ? kBlocks : 0;
}

int Scheduler::free_slot() const {
  std::vector<bool> is_taken(slots_);
  for (const auto& [number, entry] : running_) is_taken[entry.state.slot] = true;
  return static_cast<int>(std::find(is_taken.begin(), is_taken.end(), false) - is_taken.begin());
}

bool Scheduler::admit(std::span<const Chunk> chunks) {
  if (waiting_.empty() || running() == slots_) return false;
  auto& [transcript, state] = waiting_.begin()->second;
  // Pages are published once their job has started, and all later prompts wait with this one.
  const auto is_shared = [&context = transcript.context()](const Chunk& chunk) {
    return is_worth_waiting_for(chunk, context);
  };
  if (reuses_prefixes_ && std::ranges::any_of(chunks, is_shared)) return false;
  const int needed = blocks_needed(waiting_.begin()->second);
  // A block is left for each of the others, or the next round might preempt it again.
  if (!pool_.has_room(transcript, needed + running())) return false;
  const SlotSize size{free_slot(), blocks_needed(waiting_.begin()->second, headroom(needed))};
  const int cached = pool_.add(transcript, size);
  state = {size.slot, size.blocks, cached, static_cast<int>(transcript.context().size()) - cached};
  running_.insert(waiting_.extract(waiting_.begin()));
  return true;
}

// A prompt is cut only where the rows run out, so none but the newest is ever unfinished.
bool Scheduler::find_prompt(std::span<const Chunk> chunks) {
  return (!running_.empty() && running_.rbegin()->second.state.unfilled > 0) || admit(chunks);
}

void Scheduler::add_chunks(Job& job, Unread& unread) {
  int rows = room_for_prompts(prefill_tokens_, job.rows);
  while (rows > 0 && std::ssize(job.entries) + std::ssize(job.chunks) < largest_round_ &&
         find_prompt(job.chunks)) {
    auto& [number, entry] = *running_.rbegin();
    auto& [transcript, state] = entry;
    const int start = static_cast<int>(transcript.context().size()) - state.unfilled;
    const int count = std::min(state.unfilled, rows);
    rows -= count;
    state.unfilled -= count;
    ++state.unread_chunks;
    // After a preemption it has its anchor already, and nothing is drawn again.
    const bool draws = state.unfilled == 0 && !transcript.has_output();
    job.chunks.push_back(
        {{state.slot, start, count}, std::span(transcript.context()).first(start + count), draws});
    unread.filling.push_back(number);
    if (!draws) continue;
    unread.requests.push_back(number);
    state.fewest_unread = state.most_unread = 1;
  }
}

bool Scheduler::grow() {
  std::vector<Entry*> growing;
  int wanted = 0;
  for (auto& [number, entry] : running_) {
    const int missing = needs_round(entry) ? blocks_needed(entry) - entry.state.blocks : 0;
    if (missing <= 0) continue;
    growing.push_back(&entry);
    wanted += missing;
  }
  if (wanted == 0) return true;
  if (wanted > pool_.available_blocks()) return false;
  const int extra = headroom(wanted);
  std::vector<SlotSize> sizes;
  sizes.reserve(growing.size());
  for (const Entry* entry : growing)
    sizes.push_back({entry->state.slot, blocks_needed(*entry, extra)});
  pool_.resize(sizes);
  for (std::size_t i = 0; i < sizes.size(); ++i) growing[i]->state.blocks = sizes[i].blocks;
  return true;
}

std::vector<std::int64_t> Scheduler::choose_requests(int most) const {
  std::vector<std::int64_t> numbers;
  for (const auto& [number, entry] : running_) {
    if (needs_round(entry)) numbers.push_back(number);
  }
  if (std::ssize(numbers) <= most) return numbers;
  std::ranges::sort(numbers, {}, [&](std::int64_t number) {
    return std::pair(running_.at(number).state.last_round, number);
  });
  numbers.resize(cut_into_slices(static_cast<int>(numbers.size()), most).front().count);
  std::ranges::sort(numbers);
  return numbers;
}

// A round is not queued if the unread ones may turn out to have finished all of its requests.
bool Scheduler::is_round_due() const {
  return std::ranges::any_of(running_, [](const Entries::value_type& running) {
    const auto& [transcript, state] = running.second;
    return state.unfilled == 0 && transcript.position() + state.most_unread < transcript.end();
  });
}

bool Scheduler::make_room() {
  while (!grow()) {
    if (!unread_.empty()) return false;  // which may free blocks, or show that fewer will do
    waiting_.insert(vacate(std::prev(running_.end()), true));
    ++preemptions_;
    release_slots();
  }
  return true;
}

// With too few, a nearly full round would let prompts start only one in a pass.
int Scheduler::places_for_prompts() const {
  const int ready = 1 + std::min(static_cast<int>(waiting_.size()), slots_ - running());
  return std::min(ready, std::max(largest_round_ / 8, 1));
}

void Scheduler::add_round(Job& job, Unread& unread, bool has_prompts) {
  const int places = largest_round_ - (has_prompts ? places_for_prompts() : 0);
  for (const std::int64_t number : choose_requests(places)) {
    Entry& entry = running_.at(number);
    entry.state.last_round = rounds_;
    job.entries.push_back({entry.state.slot, entry.transcript.end()});
    unread.requests.push_back(number);
    entry.state.fewest_unread += 1;
    entry.state.most_unread += drafter_.drafts + 1;
  }
  unread.round = rounds_;
  if (budget_) job.rows = budget_->choose_rows(rounds_, unread.requests);
  if (has_prompts) {  // which take the rows that would be its padding
    const int all_rows = static_cast<int>(job.entries.size()) * (drafter_.drafts + 1);
    job.rows = budget_ ? std::min(job.rows, all_rows) : all_rows;
  }
  ++rounds_;
}

void Scheduler::report(std::vector<Outcome> outcomes) {
  const auto [requests, filling, round] = std::move(unread_.front());
  unread_.pop_front();
  // A request that is not found has ended since the job was planned.
  for (const std::int64_t number : filling) {
    if (const auto running = running_.find(number); running != running_.end())
      --running->second.state.unread_chunks;
  }
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const auto running = running_.find(requests[i]);
    if (running == running_.end()) continue;
    SlotState& state = running->second.state;
    const std::optional<Round>& drafted = outcomes[i].round;
    state.fewest_unread -= 1;
    state.most_unread -= drafted ? drafter_.drafts + 1 : 1;
    if (budget_ && round && drafted) budget_->note(*round, requests[i], drafted->confidences);
    advance(running, std::move(outcomes[i]));
  }
}

void Scheduler::advance(Entries::iterator running, Outcome outcome) {
  auto& [transcript, state] = running->second;
  const bool is_sound = outcome.failure == Finish::NotYet;
  Progress& progress = progress_.emplace_back(transcript.advance(std::move(outcome)));
  progress.request = running->first;
  if (!progress.round) progress.cached_tokens = state.cached;
  if (progress.finish != Finish::NotYet) vacate(running, is_sound);
}

std::vector<KeptSlot> Scheduler::rewind() {
  std::vector<KeptSlot> kept;
  for (auto running = running_.begin(); running != running_.end();) {
    auto& [transcript, state] = running->second;
    if (state.unfilled > 0 || state.unread_chunks > 0) {
      waiting_.insert(vacate(running++, false));
      continue;
    }
    state.fewest_unread = state.most_unread = 0;
    kept.push_back({transcript.sequence(state.slot), state.blocks, &transcript});
    ++running;
  }
  unread_.clear();
  freed_.clear();  // a reset frees every slot that is not kept
  return kept;
}

}  // namespace draftgraph
