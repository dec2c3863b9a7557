#pragma once

#include <deque>
#include <map>
#include <utility>

#include "cache/kv_cache.hpp"
#include "engine/draft_budget.hpp"
#include "engine/transcript.hpp"

namespace draftgraph {

// Seeds that the engine picks have no more bits than JSON's readers carry whole.
inline constexpr std::uint64_t kSeedMask = (std::uint64_t{1} << 53) - 1;

// The slots and KV blocks of all ranks. Changes take effect after the jobs that have been started.
class SlotPool {
 public:
  SlotPool() = default;
  virtual ~SlotPool() = default;
  SlotPool(const SlotPool&) = delete;
  SlotPool& operator=(const SlotPool&) = delete;

  // Those that no slot holds.
  virtual int available_blocks() = 0;
  // Counting the blocks that it could share with other slots.
  virtual bool has_room(const Transcript& transcript, int blocks) = 0;
  // Returns how many positions of its context are there already.
  virtual int add(const Transcript& transcript, SlotSize size) = 0;
  virtual void resize(std::span<const SlotSize> sizes) = 0;
  // `context` is what the slot holds, for later prompts to start from.
  virtual void release(int slot, std::span<const std::int32_t> context) = 0;
};

// A request that a reset leaves in its slot.
struct KeptSlot {
  Sequence sequence;
  int blocks = 0;
  const Transcript* transcript = nullptr;  // until the scheduler's next call
};

// Which requests wait and which run, and what the next job is. Host only, and deterministic.
//
// Requests are admitted in order and take blocks as they grow. When those run out, the newest gives
// its own back and waits again, so the oldest always finishes.
class Scheduler {
 public:
  Scheduler(SlotPool& pool, const EngineOptions& options, DrafterSpec drafter,
            std::vector<std::int32_t> stop_tokens, std::uint64_t seed = 0);
  void schedule_drafts(DraftBudget budget) { budget_ = std::move(budget); }

  std::int64_t submit(Request request);
  bool cancel(std::int64_t request);
  bool idle() const noexcept { return waiting_.empty() && running_.empty() && progress_.empty(); }

  // The next job, which must be started before the next call. Nothing if there is no work, or if it
  // depends on a job that is unread.
  std::optional<Job> plan();
  int unread_jobs() const noexcept { return static_cast<int>(unread_.size()); }
  // For the oldest unread job.
  void report(std::vector<Outcome> outcomes);
  // What has happened to requests since the last call.
  std::vector<Progress> take_progress() { return std::exchange(progress_, {}); }
  // Frees the slots of requests that have left.
  void release_slots();
  // Forgets the unread jobs. A request whose prompt was among them waits again.
  std::vector<KeptSlot> rewind();

  int waiting() const noexcept { return static_cast<int>(waiting_.size()); }
  int running() const noexcept { return static_cast<int>(running_.size()); }
  std::uint64_t preemptions() const noexcept { return preemptions_; }

 private:
  // What a request has while it runs.
  struct SlotState {
    int slot = kPaddingSlot;
    int blocks = 0;
    int cached = 0;
    int unfilled = 0;  // the last positions of its context, which are in no job yet
    int unread_chunks = 0;
    int fewest_unread = 0;  // of the tokens that unread jobs give it
    int most_unread = 0;
    std::int64_t last_round = -1;
  };
  struct Entry {
    Transcript transcript;
    SlotState state;
  };
  using Entries = std::map<std::int64_t, Entry>;  // by number, and so oldest first
  struct Unread {
    std::vector<std::int64_t> requests;  // one for each outcome
    std::vector<std::int64_t> filling;   // one for each chunk
    std::optional<std::int64_t> round;
  };
  struct FreedSlot {
    int slot = 0;
    std::vector<std::int32_t> context;
  };

  std::uint64_t seed_for(const Request& request) const;
  bool is_round_due() const;
  // Gives the running requests blocks for a round, preempting some if it must. False if that has to
  // wait for an unread job.
  bool make_room();
  // Of a job's places, those that its round leaves free, once find_prompt() has found one.
  int places_for_prompts() const;
  void add_round(Job& job, Unread& unread, bool has_prompts);
  // All that need a round, or if they are more than `most`, an equal share of those that have
  // waited longest.
  std::vector<std::int64_t> choose_requests(int most) const;
  void add_chunks(Job& job, Unread& unread);
  // Whether the newest running request has positions to fill, after admitting one if need be.
  bool find_prompt(std::span<const Chunk> chunks);
  // The oldest waiting request, into a job that has these chunks already.
  bool admit(std::span<const Chunk> chunks);
  int free_slot() const;
  static bool needs_round(const Entry& entry);
  // For a round from as far as the unread jobs can take it, and up to `headroom` more.
  int blocks_needed(const Entry& entry, int headroom = 0) const;
  // None unless blocks are plentiful, after `wanted` are gone.
  int headroom(int wanted);
  bool grow();
  // Its slot is released later. With `is_sound`, what that holds may be reused.
  Entries::node_type vacate(Entries::iterator running, bool is_sound);
  void advance(Entries::iterator running, Outcome outcome);

  SlotPool& pool_;
  int slots_;
  int largest_round_;
  int max_waiting_;
  int prefill_tokens_;
  bool reuses_prefixes_;
  bool round_after_last_token_;
  DrafterSpec drafter_;
  std::vector<std::int32_t> stop_tokens_;
  std::uint64_t seed_;
  std::optional<DraftBudget> budget_;

  Entries waiting_;  // all newer than those that run
  Entries running_;
  std::deque<Unread> unread_;
  std::deque<FreedSlot> freed_;
  std::vector<Progress> progress_;
  std::int64_t submitted_ = 0;
  std::int64_t rounds_ = 0;
  std::uint64_t preemptions_ = 0;
};

}  // namespace draftgraph
