#include "engine/rank_agreement.hpp"

#include <iomanip>
#include <random>
#include <string_view>

#include "draft/draft_runner.hpp"
#include "draftgraph/internal/fail.hpp"
#include "memory/offload_flags.hpp"

namespace draftgraph {
namespace {

// It runs after every round, so it uses no stream.
std::string describe(std::span<const Outcome> outcomes) {
  std::string text;
  for (const auto& [round, token, failure] : outcomes) {
    text += text.empty() ? "" : ", ";
    if (round) {
      text.append(std::to_string(round->accepted)).append(" accepted of");
      for (const std::int32_t draft : round->draft_ids)
        text.append(" ").append(std::to_string(draft));
      text += " and ";
    }
    text.append("token ").append(std::to_string(token));
    if (failure != Finish::NotYet) text += " (invalid)";
  }
  return text;
}

}  // namespace

void agree_on_options(Rank& rank, const EngineOptions& options, int drafts) {
  const auto is = [](bool on) { return on ? " on" : " off"; };
  std::string offload;
  for (const auto& [name, member] : kOffloadFlags) {
    if (options.memory.offload.*member) offload += concat(name, " offload, ");
  }
  rank.agree(
      concat("to start an engine in ", name_of(options.dtype), " with ", drafts,
             " drafts, distribution ", name_of(options.distribution), ", max_batch ",
             options.max_batch, ", max_context ", options.max_context, ", kv_tokens ",
             options.kv_tokens, ", host_kv_tokens ", options.host_kv_tokens, ", max_waiting ",
             options.max_waiting, ", round_after_last_token", is(options.round_after_last_token),
             ", prefill_tokens ", options.prefill_tokens, ", ", offload, "schedule_drafts",
             is(options.schedule_drafts), options.round_ms ? " at given costs, " : ", ",
             "reuse_prefixes", is(options.reuse_prefixes), ", use_graphs", is(options.use_graphs),
             ", run_ahead", is(options.run_ahead), " and check_ranks", is(options.check_ranks)));
}

std::uint64_t agree_on_seed(Rank& rank, std::optional<std::uint64_t> given) {
  std::random_device random;
  const std::uint64_t mine =
      given.value_or(std::uniform_int_distribution<std::uint64_t>(0, kSeedMask)(random));
  const std::string choice = given ? concat("to start from seed ", mine) : "to draw a seed";
  return std::stoull(rank.agree(choice, std::to_string(mine)).front());
}

void agree_on_request(Rank& rank, const Request& request) {
  if (rank.world_size() == 1) return;
  const auto& [prompt, max_tokens, sampling, ignore_eos, stop_tokens] = request;
  std::string stops;
  for (const std::int32_t token : stop_tokens) stops += concat(" or until ", token);
  const std::string_view bytes(reinterpret_cast<const char*>(prompt.data()),
                               prompt.size() * sizeof(prompt[0]));
  rank.agree(concat(
      "to admit a prompt of ", prompt.size(), " tokens (hash ",
      std::hash<std::string_view>()(bytes), ") for ", max_tokens, " more",
      ignore_eos ? " past any stop" : "", stops, " at temperature ", std::setprecision(9),
      sampling.temperature, ", top-k ", sampling.top_k, ", top-p ", sampling.top_p, ", penalties ",
      sampling.repetition_penalty.value_or(1), ", ", sampling.presence_penalty.value_or(0), ", ",
      sampling.frequency_penalty.value_or(0), " and seed ", sampling.seed.value_or(0)));
}

void agree_on_outcomes(Rank& rank, std::span<const Outcome> outcomes, bool compare) {
  if (rank.world_size() == 1) return rank.check_status();
  const std::vector<std::string> all =
      rank.agree("to report a step", compare ? describe(outcomes) : "");
  for (std::size_t peer = 1; peer < all.size(); ++peer) {
    if (all[peer] == all.front()) continue;
    throw Error(ErrorCode::Device,
                concat("the ranks' results differ: rank 0 has ", all.front(), ", but rank ", peer,
                       " has ", all[peer],
                       "; check that all run the same build, and run `draftgraph "
                       "doctor` [token-divergence]"),
                static_cast<int>(peer));
  }
}

void agree_on_job(Rank& rank, const Job& job) {
  if (rank.world_size() == 1) return;
  std::string choice = job.entries.empty() ? "to run no round" : "to run a round";
  for (const auto [slot, end] : job.entries) choice += concat(", for slot ", slot, " up to ", end);
  for (const auto& [span, context, draws] : job.chunks) {
    choice += concat(", and to prefill ", span.count, " positions of slot ", span.slot, " from ",
                     span.start, draws ? " for a token" : "");
  }
  rank.agree(choice);
}

void agree_on_kept_slots(Rank& rank, std::span<const KeptSlot> kept) {
  std::string choice = "to go on with";
  for (const auto& [sequence, blocks, transcript] : kept) {
    choice += concat(" slot ", sequence.slot, " at position ", sequence.position, " in ", blocks,
                     " blocks");
  }
  rank.agree(kept.empty() ? choice + " no request" : choice);
}

}  // namespace draftgraph
