#pragma once

#include <memory>
#include <string>
#include <vector>

#include "draftgraph/engine.hpp"
#include "draftgraph/error.hpp"

namespace draftgraph::test {

std::shared_ptr<Checkpoint> bundled_target();
std::shared_ptr<Checkpoint> bundled_drafter();

// One-layer models with random weights, quick enough to sample thousands of times.
inline constexpr int kToyVocabulary = 48;
std::shared_ptr<Checkpoint> toy_target(int heads = 2);
std::shared_ptr<Checkpoint> toy_drafter(int heads = 2);
// Each of its confidences is near 0 or 1, according to the token before.
std::shared_ptr<Checkpoint> opinionated_toy_drafter();

// See data/README.md.
struct ReferenceRound {
  int position = 0;
  Round round;
  std::vector<float> draft_margins;
};

struct ReferencePrompt {
  std::vector<std::int32_t> prompt;
  std::vector<std::int32_t> output;  // 64 tokens, and then the tail
  std::vector<float> margins;
  std::vector<ReferenceRound> rounds;
};

inline constexpr int kReferenceTokens = 64;
// tiny-dspark, tiny-dflash or tiny-eagle3.
std::shared_ptr<Checkpoint> reference_drafter(const std::string& name);
std::vector<ReferencePrompt> reference_prompts(const std::string& drafter = "tiny-dspark");

struct Generation {
  std::vector<std::int32_t> tokens;
  std::vector<Round> rounds;
  Finish finish = Finish::NotYet;
  int cached_tokens = 0;  // these two are not compared
  std::uint64_t seed = 0;

  bool operator==(const Generation& other) const;
  friend std::ostream& operator<<(std::ostream& out, const Generation& generation);
};

// Prompts of several lengths, with greedy and sampled requests mixed.
std::vector<Request> mixed_requests(int count);

// Submits the requests and steps until they are done. `recover`, if given, handles a step's error.
std::vector<Generation> generate(Engine& engine, const std::vector<Request>& requests,
                                 const std::function<void(const Error&)>& recover = {},
                                 const std::function<void()>& after_each = {});

}  // namespace draftgraph::test
