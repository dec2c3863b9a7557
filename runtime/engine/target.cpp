#include "engine/target.hpp"

#include <cmath>
#include <limits>

#include "common/limits.hpp"
#include "draft/config/find_dialect.hpp"
#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/generation_config.hpp"
#include "model/checkpoint/key_audit.hpp"
#include "model/checkpoint/known_keys.hpp"

namespace draftgraph {

constexpr std::size_t kMaxStopTokens = 256;

DecoderConfig read_target_config(const Checkpoint& target) {
  const JsonFile file = JsonFile::read(target, "config.json");
  if (is_drafter_only(file)) {
    fail(ErrorCode::InvalidInput, target.name(), " is a drafter, but a target must be ",
         family_names());
  }
  DecoderConfig config = read_language_model(target);
  config.factoring.ranks.erase(kHeadKey);
  config.factoring.shortlist = 0;
  return config;
}

DrafterSpec describe_pair(const Checkpoint& target, const Checkpoint* drafter,
                          const EngineOptions& options) {
  if (drafter != nullptr) {
    return Drafter::describe(
        *drafter, {.draft_tokens = options.draft_tokens, .target = &target, .taps = options.taps});
  }
  if (options.draft_tokens != 0) fail(ErrorCode::InvalidInput, "draft_tokens needs a drafter");
  if (!options.taps.empty()) fail(ErrorCode::InvalidInput, "taps needs a drafter");
  return {};
}

std::vector<std::string> find_caveats(const Checkpoint& target, const Checkpoint* drafter,
                                      const DrafterSpec& drafted, int max_context) {
  const DecoderConfig config = read_target_config(target);
  std::vector<std::string> caveats = config.warnings;
  if (JsonFile::read(target, "config.json").is_set("auto_map")) {
    caveats.emplace_back(
        "the target's config.json names its own code under auto_map, which is not run");
  }
  if (!config.factoring.ranks.empty()) {
    caveats.emplace_back(
        "the target's layers are compressed, so its output is not the original model's");
  }
  if (drafter == nullptr || drafted.method != "model") return caveats;
  if (const int context = read_language_model(*drafter).max_positions; context < max_context) {
    caveats.push_back(
        concat("the drafter's context is ", context, " tokens, and it may draft poorly past that"));
  }
  return caveats;
}

void expect_supported(const TargetSpec& spec, bool samples) {
  std::vector<std::string> keys = spec.unsupported;
  if (samples) std::ranges::copy(spec.unsupported_sampling, std::back_inserter(keys));
  if (!keys.empty()) fail(ErrorCode::InvalidInput, explain_unsupported(keys));
}

Sampling with_default_penalties(Sampling sampling, const TargetSpec& spec) {
  sampling.repetition_penalty = sampling.repetition_penalty.value_or(spec.repetition_penalty);
  sampling.presence_penalty = sampling.presence_penalty.value_or(spec.presence_penalty);
  sampling.frequency_penalty = sampling.frequency_penalty.value_or(spec.frequency_penalty);
  return sampling;
}

TargetSpec Engine::describe(const Checkpoint& target) {
  const DecoderConfig config = read_target_config(target);
  TargetSpec spec{config.vocabulary, config.max_positions};
  for (const char* name : {"config.json", kGenerationFile}) {  // the later one wins
    if (!target.read_text(name)) continue;
    const std::vector<std::int64_t> stops =
        JsonFile::read(target, name)
            .integers("eos_token_id", -1, std::numeric_limits<std::int32_t>::max());
    if (!stops.empty()) spec.stop_tokens.assign(stops.begin(), stops.end());
  }
  const JsonFile generation = read_generation_config(target);
  const kernels::Penalties penalties = read_penalties(generation);
  spec.repetition_penalty = penalties.repetition;
  spec.presence_penalty = penalties.presence;
  spec.frequency_penalty = penalties.frequency;
  spec.unsupported = keys_in_effect(generation, kUnsupportedGeneration);
  spec.unsupported_sampling = keys_in_effect(generation, kUnsupportedSampling);
  return spec;
}

void TargetSpec::check(const Request& request) const {
  const std::int64_t length = std::ssize(request.prompt);
  if (length == 0) fail(ErrorCode::InvalidInput, "the prompt is empty");
  if (length >= max_context) {
    fail(ErrorCode::InvalidInput, "the prompt is too long: it has ", length,
         " tokens, and the context holds ", max_context, " with the output");
  }
  const auto check_ids = [&](const char* kind, const std::vector<std::int32_t>& tokens) {
    for (const std::int32_t token : tokens) {
      if (token >= 0 && token < vocabulary) continue;
      fail(ErrorCode::InvalidInput, kind, " id ", token, " is out of range: the vocabulary has ",
           vocabulary, " tokens, with ids 0 to ", vocabulary - 1);
    }
  };
  check_ids("token", request.prompt);
  expect_within<std::size_t>("the count of stop tokens", request.stop_tokens.size(), 0,
                             kMaxStopTokens);
  check_ids("stop token", request.stop_tokens);
  if (request.max_tokens < 1) {
    fail(ErrorCode::InvalidInput, "max_tokens must be at least 1, not ", request.max_tokens);
  }
  if (length + request.max_tokens > max_context) {
    fail(ErrorCode::InvalidInput, "the prompt is too long for ", request.max_tokens,
         " new tokens: it has ", length, " tokens and the context holds ", max_context,
         ", so max_tokens can be at most ", max_context - length);
  }
  const Sampling& sampling = request.sampling;
  expect_within("temperature", sampling.temperature, 0.0F, 1e4F);
  if (sampling.top_k < 0)
    fail(ErrorCode::InvalidInput, "top_k must be 0 or more, not ", sampling.top_k);
  if (std::isnan(sampling.top_p) || sampling.top_p <= 0 || sampling.top_p > 1) {
    fail(ErrorCode::InvalidInput, "top_p must be above 0 and at most 1, not ", sampling.top_p);
  }
  using kernels::Penalties;
  expect_within("repetition_penalty", sampling.repetition_penalty.value_or(1),
                Penalties::kLeastRepetition, Penalties::kMostRepetition);
  for (const auto& [name, penalty] : {std::pair("presence_penalty", sampling.presence_penalty),
                                      {"frequency_penalty", sampling.frequency_penalty}}) {
    expect_within(name, penalty.value_or(0), -Penalties::kMostSubtracted,
                  Penalties::kMostSubtracted);
  }
  expect_supported(*this, !is_greedy({sampling.temperature}));
}

}  // namespace draftgraph
