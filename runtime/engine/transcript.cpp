#include "engine/transcript.hpp"

#include <algorithm>

namespace draftgraph {
namespace {

kernels::Penalties penalties_in(const Sampling& sampling) {
  return {sampling.repetition_penalty.value_or(1), sampling.presence_penalty.value_or(0),
          sampling.frequency_penalty.value_or(0)};
}

SeededSampling seeded(const Sampling& sampling) {
  return {sampling.temperature, sampling.top_k, sampling.top_p, !penalties_in(sampling).are_off(),
          sampling.seed.value_or(0)};
}

}  // namespace

Transcript::Transcript(Request request, std::span<const std::int32_t> stop_tokens,
                       bool round_after_last_token)
    : request_(std::move(request)),
      stop_tokens_(request_.stop_tokens),
      context_(request_.prompt),
      next_{kPaddingSlot, static_cast<int>(context_.size()) - 1, context_.back(), 0,
            seeded(request_.sampling)},
      end_(next_.position + request_.max_tokens + (round_after_last_token ? 1 : 0)) {
  if (!request_.ignore_eos)
    stop_tokens_.insert(stop_tokens_.end(), stop_tokens.begin(), stop_tokens.end());
}

kernels::Penalties Transcript::penalties() const { return penalties_in(request_.sampling); }

Sequence Transcript::sequence(int slot) const {
  Sequence placed = next_;
  placed.slot = slot;
  return placed;
}

Progress Transcript::advance(Outcome outcome) {
  std::vector<std::int32_t> tokens;
  if (outcome.round) {
    const std::vector<std::int32_t>& drafts = outcome.round->draft_ids;
    tokens.assign(drafts.begin(), drafts.begin() + outcome.round->accepted);
    context_.push_back(next_.anchor);
    context_.insert(context_.end(), tokens.begin(), tokens.end());
  }
  tokens.push_back(outcome.token);
  next_.position += static_cast<int>(tokens.size());
  next_.anchor = outcome.token;
  ++next_.round;

  Progress progress{.round = std::move(outcome.round), .finish = outcome.failure, .seed = seed()};
  for (const std::int32_t token : tokens) {
    if (progress.finish != Finish::NotYet || reported_ == request_.max_tokens) break;
    ++reported_;
    progress.tokens.push_back(token);
    if (std::ranges::count(stop_tokens_, token) > 0) progress.finish = Finish::StopToken;
  }
  if (progress.finish == Finish::NotYet && next_.position >= end_) progress.finish = Finish::Length;
  return progress;
}

}  // namespace draftgraph
