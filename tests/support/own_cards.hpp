#pragma once

#include "doctor/checks.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "support/models.hpp"
#include "support/words.hpp"

namespace draftgraph::test {

// Collective between processes. Ranks that share a card launch nothing cooperatively, use no
// cuBLASLt and have no offload stream. This has all three beside a peer, and checks the tokens.
inline void expect_own_card_branches(const std::shared_ptr<RankGroup>& group,
                                     RecordingDriver& driver) {
  ASSERT_FALSE(shares_device(*group->local_ranks().front()));
  constexpr int kRequests = 18;  // whose rounds have more rows than a pipeline takes
  driver.clear();
  Engine engine(group, *bundled_target(), bundled_drafter().get(),
                {.max_batch = kRequests,
                 .max_context = 64,
                 .memory = {.offload = {.layerwise_offload = true}}});
  EXPECT_THAT(driver.calls(CallKind::Launch),
              testing::Contains(testing::Field(&Call::name, testing::EndsWith(".blas"))));
  // Those that run the target's layers fork to the offload stream.
  EXPECT_THAT(driver.graphs(), testing::Contains(testing::Not(is_chain())));

  const std::vector<std::int32_t> prompt = doctor::clear_prompt().prompt;
  const std::vector<ReferencePrompt> references = reference_prompts();
  std::vector expected = std::ranges::find(references, prompt, &ReferencePrompt::prompt)->output;
  expected.resize(8);
  for (const Generation& one :
       generate(engine, std::vector(kRequests, Request{prompt, 8, {}, true})))
    EXPECT_EQ(one.tokens, expected);
}

}  // namespace draftgraph::test
