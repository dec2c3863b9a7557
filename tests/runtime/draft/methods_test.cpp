// What the engine promises holds for every method of drafting.
#include "draftgraph/testing.hpp"
#include "support/models.hpp"

namespace draftgraph::test {
namespace {

class EveryMethod : public BackendTest {
 protected:
  void for_each_drafter(const std::function<void(const Checkpoint*)>& check) {
    for (const auto& drafter : {reference_drafter("tiny-dflash"), reference_drafter("tiny-eagle3"),
                                bundled_target(), open_drafter("ngram")}) {
      SCOPED_TRACE(drafter->name());
      check(drafter.get());
    }
  }

  EngineOptions small() const {
    return {.dtype = on_gpu() ? DType::BF16 : DType::F32,
            .max_batch = 3,
            .max_context = 128,
            .check_ranks = true};
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(EveryMethod);

TEST_P(EveryMethod, GraphsEqualEagerRoundsOnTwoRanks) {
  for (const auto distribution : {DraftDistribution::Dense, DraftDistribution::Top32}) {
    for_each_drafter([&](const Checkpoint* drafter) {
      EngineOptions options = small();
      options.distribution = distribution;
      const auto run = [&](bool use_graphs) {
        options.use_graphs = use_graphs;
        Engine engine(make_group(2), *bundled_target(), drafter, options);
        return generate(engine, mixed_requests(3));
      };
      const std::vector<Generation> replayed = run(true);
      EXPECT_EQ(replayed, run(false));
      EXPECT_THAT(replayed, testing::Each(testing::Field(&Generation::finish, Finish::Length)));
    });
  }
}

TEST_P(EveryMethod, SleepChangesNothing) {
  for_each_drafter([&](const Checkpoint* drafter) {
    EngineOptions options = small();
    options.reuse_prefixes = false;
    options.run_ahead = false;
    Engine engine(make_group(1), *bundled_target(), drafter, options);
    const std::vector<Request> requests = mixed_requests(2);
    const std::vector<Generation> awake = generate(engine, requests);
    EXPECT_EQ(awake, generate(engine, requests, {}, [&] {
                engine.sleep();
                engine.wake();
              }));
  });
}

// Bits may differ between batch shapes, so these compare in fp32.
using EveryMethodExactly = EveryMethod;
DRAFTGRAPH_TEST_ON(EveryMethodExactly, Backend::CpuModel);

TEST_P(EveryMethodExactly, CachedPrefixGivesTheSameDraftsWhateverFollowedIt) {
  std::vector<std::int32_t> prompt = reference_prompts().back().prompt;
  prompt.resize(40);
  std::vector<std::int32_t> other(prompt.begin(), prompt.begin() + 32);
  other.push_back(7);
  const std::vector<Request> request{{prompt, 12, {}, true}};
  for_each_drafter([&](const Checkpoint* drafter) {
    Engine cold(make_group(1), *bundled_target(), drafter, small());
    Engine warm(make_group(1), *bundled_target(), drafter, small());
    generate(warm, {{other, 4}});
    const std::vector<Generation> reused = generate(warm, request);
    EXPECT_EQ(reused.front().cached_tokens, 32);
    EXPECT_EQ(reused, generate(cold, request));
  });
}

TEST_P(EveryMethodExactly, SamplesAreTheSameOverNcclAndOnOneRank) {
  for_each_drafter([&](const Checkpoint* drafter) {
    Engine alone(make_group(1), *bundled_target(), drafter, small());
    Engine sharded(std::make_shared<RankGroup>(driver_, devices_for(2), Deadlines{},
                                               TransportOptions{Transport::Nccl}),
                   *bundled_target(), drafter, small());
    EXPECT_EQ(generate(sharded, mixed_requests(3)), generate(alone, mixed_requests(3)));
  });
}

// With so many rows, a greedy drafter's head keeps only the winner of each tile.
TEST_P(EveryMethodExactly, DFlashDraftsTheSameInALargeBatch) {
  EngineOptions options = small();
  options.max_batch = 16;
  options.reuse_prefixes = false;
  Engine engine(make_group(1), *bundled_target(), reference_drafter("tiny-dflash").get(), options);
  const Request request{{493}, 8, {}, true};
  const Generation alone = generate(engine, {request}).front();
  EXPECT_THAT(generate(engine, std::vector(options.max_batch, request)), testing::Each(alone));
}

TEST_P(EveryMethodExactly, FewDraftsOfAWideBlockReachTheContextsEnd) {
  EngineOptions options = small();
  options.max_context = 30;
  options.draft_tokens = 1;
  Engine engine(make_group(1), *bundled_target(), reference_drafter("tiny-dflash").get(), options);
  const Generation generation = generate(engine, {{{493}, 29, {}, true}}).front();
  EXPECT_EQ(generation.finish, Finish::Length);
  EXPECT_THAT(generation.tokens,
              testing::ElementsAreArray(reference_prompts().front().output.data(), 29));
}

}  // namespace
}  // namespace draftgraph::test
