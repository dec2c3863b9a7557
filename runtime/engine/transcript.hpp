#pragma once

#include "engine/job.hpp"
#include "sampling/penalties.hpp"

namespace draftgraph {

// How far one request has come, by the steps that have been reported. Host only.
class Transcript {
 public:
  // `stop_tokens` are the target's own.
  explicit Transcript(Request request, std::span<const std::int32_t> stop_tokens = {},
                      bool round_after_last_token = false);

  const Request& request() const noexcept { return request_; }
  std::uint64_t seed() const noexcept { return next_.sampling.seed; }
  kernels::Penalties penalties() const;
  // What must have K and V for it to go on: the prompt, and the output before the anchor.
  const std::vector<std::int32_t>& context() const noexcept { return context_; }
  bool has_output() const noexcept { return next_.round > 0; }
  // What the device holds for it. The prompt's last token is the anchor of a round with no drafts.
  Sequence sequence(int slot) const;
  int position() const noexcept { return next_.position; }
  // The position at which it has reached its length.
  int end() const noexcept { return end_; }

  // Leaves out the request's number.
  Progress advance(Outcome outcome);

 private:
  Request request_;
  std::vector<std::int32_t> stop_tokens_;
  std::vector<std::int32_t> context_;
  Sequence next_;
  int end_;
  int reported_ = 0;
};

}  // namespace draftgraph
