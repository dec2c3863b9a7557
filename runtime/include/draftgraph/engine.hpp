#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "draftgraph/block_manager.hpp"
#include "draftgraph/drafter.hpp"
#include "draftgraph/engine_stats.hpp"
#include "draftgraph/export.hpp"
#include "draftgraph/offload_policy.hpp"
#include "draftgraph/rank_group.hpp"

namespace draftgraph {

struct Sampling {
  float temperature = 0;              // below 1e-6: greedy
  std::int32_t top_k = 0;             // 0: off
  float top_p = 1;                    // 1: off
  std::optional<std::uint64_t> seed;  // none: one of its own, from the engine's
  // As in Batch. None: the target's own, from its generation_config.json.
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
};

struct Request {
  std::vector<std::int32_t> prompt;
  int max_tokens = 128;
  Sampling sampling;
  bool ignore_eos = false;                // goes on past the target's own stop tokens
  std::vector<std::int32_t> stop_tokens;  // more that end it; at most 256
};

// What a target's checkpoint allows.
struct DRAFTGRAPH_API TargetSpec {
  int vocabulary = 0;
  int max_context = 0;  // prompt and output together
  std::vector<std::int32_t> stop_tokens;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  // Settings of its generation_config.json that would change the text, and cannot be applied. The
  // first kind keeps an engine from starting, and the second refuses only requests that sample.
  // override_generation_config() turns them off.
  std::vector<std::string> unsupported;
  std::vector<std::string> unsupported_sampling;

  // Throws InvalidInput, naming the cause, for a request that cannot run.
  void check(const Request& request) const;
};

struct EngineOptions {
  DType dtype = DType::BF16;
  int max_batch = 8;       // at most 1,024; further requests wait
  int max_context = 4096;  // of one request; lowered to the target's own limit
  int kv_tokens = 65536;   // of all running requests; kept within what one and max_batch can use
  DraftDistribution distribution = DraftDistribution::Dense;
  bool use_graphs = true;  // false launches each step eagerly, with the same results
  // Queues the next graph before reading this one's results, so that the device never waits for the
  // host. A request submitted meanwhile is admitted after that one.
  bool run_ahead = true;
  bool check_ranks = true;  // compares every rank's drafts and tokens after each round
  // Starts a prompt from the K and V that earlier requests have left of it, in pages of 16 tokens.
  bool reuse_prefixes = true;
  MemorySettings memory;   // each rank's OffloadPolicy has the last word
  int host_kv_tokens = 0;  // needs kv_offload; 0 is as many as the device holds
  int draft_tokens = 0;    // as in DrafterOptions
  int max_waiting = 4096;  // preempted requests included; submit() refuses more
  // The rows of a pass with prompts, up to 2048. The running requests' round counts towards that,
  // but prompts always get at least half.
  int prefill_tokens = 2048;
  // Verifies only the drafts that are worth their rows, by the drafter's confidences. The output
  // keeps its distribution, but what a seed gives then depends on the other requests.
  bool schedule_drafts = false;
  // For that, a round's cost in place of the one measured at start-up. It makes runs repeatable.
  std::function<double(int batch, int rows)> round_ms;
  // As DSpark's reference loop does. It gives no token, but the same accepted lengths.
  bool round_after_last_token = false;
  std::vector<int> taps;  // as in DrafterOptions
  // Requests without a seed get theirs from this and their number. None: a random one.
  std::optional<std::uint64_t> seed;
};

struct Round {
  std::vector<std::int32_t> draft_ids;
  std::vector<float> confidences;
  int accepted = 0;  // drafts kept
  int verified = 0;  // drafts that the target ran on
};

enum class Finish : std::uint8_t {
  NotYet,
  Length,
  StopToken,      // which is the last of its tokens
  InvalidTarget,  // the target's logits were NaN or had no finite maximum
  InvalidDraft,   // the drafter's were, or a confidence was NaN
  Cancelled,
};

struct RoundCost {
  int batch = 0;
  int rows = 0;  // that the target runs on, anchors included
  double ms = 0;
};

// What one step did for one request.
struct Progress {
  std::int64_t request = 0;
  std::vector<std::int32_t> tokens;
  std::optional<Round> round;  // none for the prompt's own step
  Finish finish = Finish::NotYet;
  int cached_tokens = 0;   // in the prompt's own step: how many of its tokens did not have to run
  std::uint64_t seed = 0;  // the request's own, or the one that it was given
};

// A target and an optional drafter, sharded over a group, generating for a batch of requests.
// Engines may share a group, if only one of them is in a call at a time. Where ranks are processes,
// each has an Engine, makes the same calls on it and gets the same results.
class DRAFTGRAPH_API Engine {
 public:
  static TargetSpec describe(const Checkpoint& target);

  // Loads, primes and captures everything, so that no step has to.
  Engine(std::shared_ptr<RankGroup> group, const Checkpoint& target, const Checkpoint* drafter,
         const EngineOptions& options);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Returns the request's number, counted from zero. Throws QueueFull past `max_waiting`. Otherwise
  // exactly one later Progress says how the request ended.
  std::int64_t submit(Request request);
  // The next step reports it as Cancelled, with no more tokens. False if it has ended already.
  bool cancel(std::int64_t request);
  bool idle() const noexcept;
  // Reports one pass: chunks of prompts, a round of the batch, or both. That may be no progress.
  // Once a step has thrown, the ranks may disagree, so every later one throws too, until reset().
  // It may return with the next of them running on the ranks' streams.
  std::vector<Progress> step();
  // Throws what a step would, if a rank has failed or is silent. For an engine that is idle.
  void check();
  // After a stall has passed, takes every request back to its last reported token. They go on as if
  // nothing had happened, and nothing is captured again. Throws as Rank::reset() does.
  void reset();
  // Gives back the device memory of the weights and of K and V, and gets it again at the same
  // addresses. Requests, cached prefixes and graphs are kept, and step() is refused in between. A
  // wake that runs out of memory on any rank leaves all asleep, and can be tried again. So can a
  // step that finds no room for a parked model.
  void sleep();
  void wake();
  bool is_asleep() const noexcept;
  // What loading found that runs, but perhaps not as its user expects. Log them.
  const std::vector<std::string>& warnings() const noexcept;
  // EngineOptions::seed, or the one that was drawn. It is the same on every rank.
  std::uint64_t seed() const noexcept;
  // All zero with no drafter.
  const DrafterSpec& drafter() const noexcept;
  // A line for every rank: what it offloads, and why.
  const std::vector<std::string>& offload_log() const noexcept;
  // The same on every rank.
  BlockCounts kv_blocks() const;
  EngineStats stats() const;
  // With `schedule_drafts`, one for each batch size and count of rows that a round can have.
  const std::vector<RoundCost>& round_costs() const noexcept;
  // In words: how its ranks exchange data, and why not otherwise.
  const std::string& transport() const noexcept;

 private:
  friend struct EngineProbe;
  class DRAFTGRAPH_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace draftgraph
