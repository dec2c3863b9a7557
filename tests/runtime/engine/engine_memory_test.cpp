// An engine gives the same tokens and accepted lengths wherever its memory has been.
#include "draftgraph/internal/fail.hpp"
#include "support/models.hpp"
#include "support/nice_mock.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Each prompt comes twice, with all the others in between, and then goes on from its own output.
std::vector<Request> returning_requests() {
  const std::vector<ReferencePrompt> references = reference_prompts();
  std::vector<Request> requests = mixed_requests(16);
  for (int i = 0; i < 16; ++i) requests[i].prompt = references[i % 8].prompt;
  for (int i = 0; i < 8; i += 3) {  // the greedy ones
    requests[i].max_tokens = 40;
    Request next = requests[i];
    next.prompt.insert(next.prompt.end(), references[i].output.begin(),
                       references[i].output.begin() + 36);
    next.max_tokens = 8;
    requests.push_back(next);
  }
  return requests;
}

int cached_tokens(const std::vector<Generation>& generations) {
  int total = 0;
  for (const Generation& generation : generations) total += generation.cached_tokens;
  return total;
}

class EngineMemory : public BackendTest {
 protected:
  static EngineOptions roomy() {
    return {.dtype = on_gpu() ? DType::BF16 : DType::F32, .max_batch = 4, .max_context = 320};
  }
  // The device has room for one long request.
  static EngineOptions evicting() {
    EngineOptions options = roomy();
    options.kv_tokens = 1;
    options.memory.offload.kv_offload = true;
    options.host_kv_tokens = 4096;
    return options;
  }

  static std::unique_ptr<Engine> load(std::shared_ptr<RankGroup> group,
                                      const EngineOptions& options) {
    return std::make_unique<Engine>(std::move(group), *bundled_target(), bundled_drafter().get(),
                                    options);
  }

  void expect_offload_changes_no_bit(int world_size) {
    const std::vector<Request> requests = mixed_requests(5);
    const auto expected = generate(*load(make_group(world_size), roomy()), requests);
    std::vector<MemorySettings> cases{{{true, true, true, true, true}},
                                      {{.target_offload = true}, false, false}};
    for (const bool use_graphs : {true, false}) {
      EngineOptions options = roomy();
      options.use_graphs = use_graphs;
      for (const MemorySettings& memory : cases) {
        options.memory = memory;
        EXPECT_EQ(generate(*load(make_group(world_size), options), requests), expected);
      }
    }
  }

  void expect_sleep_changes_no_bit(int world_size) {
    const std::vector<Request> requests = returning_requests();
    EngineOptions options = evicting();
    options.memory.offload.layerwise_offload = true;
    const auto expected = generate(*load(make_group(world_size), options), requests);
    const auto group = make_group(world_size);
    const auto engine = load(group, options);
    const MemoryBytes awake = group->rank(0)->memory_use().current;
    driver_->clear();
    int steps = 0;
    const auto nap = [&] {
      if (++steps % 7 != 0) return;
      engine->sleep();
      const MemoryBytes asleep = group->rank(0)->memory_use().current;
      EXPECT_EQ(asleep.weights, 0);
      EXPECT_LT(asleep.kv, awake.kv / 100);
      EXPECT_THAT([&] { engine->step(); }, fails_with(ErrorCode::Misuse, "asleep"));
      engine->wake();
    };
    EXPECT_EQ(generate(*engine, requests, {}, nap), expected);
    EXPECT_EQ(group->rank(0)->memory_use().current, awake);
    EXPECT_THAT(driver_->calls(CallKind::BeginCapture), testing::IsEmpty());
  }

  // Each request is a reference's text up to one of its rounds, so a flipped near-tie hides
  // nothing.
  void expect_clear_choices_match(int world_size, EngineOptions options) {
    options.dtype = DType::BF16;
    options.round_after_last_token = true;
    const auto engine = load(make_group(world_size), options);
    const std::vector<ReferencePrompt> references = reference_prompts();
    int compared = 0;
    for (std::size_t round = 0; round < 12; ++round) {
      for (const ReferencePrompt& reference : references) {
        if (round >= reference.rounds.size()) continue;
        const ReferenceRound& expected = reference.rounds[round];
        const int done = expected.position - static_cast<int>(reference.prompt.size());
        Request request{reference.prompt, 1, {}, true};
        request.prompt.insert(request.prompt.end(), reference.output.begin(),
                              reference.output.begin() + done);
        const Generation found = generate(*engine, {request}).front();
        const auto are_clear = [](const std::vector<float>& margins, int first, int count) {
          return std::ranges::min(std::span(margins).subspan(first, count)) > 0.25F;
        };
        if (!are_clear(reference.margins, done, 1)) continue;
        EXPECT_THAT(found.tokens, ElementsAre(reference.output[done]));
        const int judged = std::min(expected.round.accepted + 1, 7);
        if (!are_clear(expected.draft_margins, 0, judged) ||
            !are_clear(reference.margins, done + 1, judged))
          continue;
        EXPECT_EQ(found.rounds.at(0).accepted, expected.round.accepted);
        ++compared;
      }
    }
    EXPECT_GT(compared, 20);
    EXPECT_EQ(engine->kv_blocks().restored > 0, options.memory.offload.kv_offload);
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(EngineMemory);

using ExactMemory = EngineMemory;
DRAFTGRAPH_TEST_ON(ExactMemory, Backend::CpuModel);

TEST_P(EngineMemory, OffloadChangesNoBit) { expect_offload_changes_no_bit(1); }
TEST_P(EngineMemory, OffloadChangesNoBitOnTwoRanks) { expect_offload_changes_no_bit(2); }
TEST_P(EngineMemory, SleepBetweenStepsChangesNoBit) { expect_sleep_changes_no_bit(1); }
TEST_P(EngineMemory, SleepBetweenStepsChangesNoBitOnTwoRanks) { expect_sleep_changes_no_bit(2); }

TEST_P(ExactMemory, ResetWhileAsleepKeepsTheRequests) {
  const std::vector<Request> requests = mixed_requests(3);
  const auto expected = generate(*load(make_group(2), evicting()), requests);
  const auto engine = load(make_group(2), evicting());
  const auto nap = [&] {
    engine->sleep();
    engine->reset();
    engine->wake();
  };
  EXPECT_EQ(generate(*engine, requests, {}, nap), expected);
}

TEST_P(EngineMemory, ClearChoicesMatchWithReusedPrefixes) {
  expect_clear_choices_match(1, roomy());
}

TEST_P(EngineMemory, ClearChoicesMatchWithEverythingOffloadedOnTwoRanks) {
  EngineOptions options = evicting();
  options.memory.offload = {true, true, true, true, true};
  expect_clear_choices_match(2, options);
}

TEST_P(ExactMemory, ReuseAndEvictionChangeNoTokenDraftOrConfidence) {
  const std::vector<Request> requests = returning_requests();
  for (const int world_size : {1, 2}) {
    EngineOptions options = roomy();
    options.reuse_prefixes = false;
    const auto expected = generate(*load(make_group(world_size), options), requests);
    EXPECT_EQ(cached_tokens(expected), 0);

    const auto engine = load(make_group(world_size), evicting());
    const auto restored = generate(*engine, requests);
    EXPECT_EQ(restored, expected);
    EXPECT_GT(engine->kv_blocks().restored, 0);
    for (std::size_t i = 8; i < requests.size(); ++i) {
      EXPECT_EQ(restored[i].cached_tokens, (requests[i].prompt.size() - 1) / 16 * 16) << i;
    }

    options = evicting();
    options.memory = {};
    options.host_kv_tokens = 0;
    const auto forgetful = generate(*load(make_group(world_size), options), requests);
    EXPECT_EQ(forgetful, expected);
    EXPECT_LT(cached_tokens(forgetful), cached_tokens(restored));
  }
}

TEST_P(ExactMemory, RequestsThatShareAPrefixRunTogetherWhereCopiesWouldNotFit) {
  EngineOptions options = roomy();
  options.kv_tokens = 1;
  const auto engine = load(make_group(2), options);
  std::vector<Request> requests(4, {std::vector<std::int32_t>(200, 5), 12, {1}, true});
  for (int i = 0; i < 4; ++i) requests[i].sampling.seed = i;
  int most_held = 0;
  const auto shared = generate(*engine, requests, {}, [&] {
    most_held = std::max(most_held, engine->kv_blocks().device.held);
  });
  EXPECT_EQ(most_held, 12 + 4 * 2);
  options.reuse_prefixes = false;
  EXPECT_EQ(generate(*load(make_group(2), options), requests), shared);
}

TEST_P(EngineMemory, EachFlagTakesItsPartOffTheDevice) {
  const auto weights = [&](const OffloadFlags& offload, bool while_working) {
    EngineOptions options = roomy();
    options.memory.offload = offload;
    const auto group = make_group(1);
    const auto engine = load(group, options);
    const std::size_t loaded = group->rank(0)->memory_use().current.weights;
    engine->submit({{1, 2, 3}, 20, {}, true});
    engine->step();
    if (while_working) return group->rank(0)->memory_use().current.weights;
    while (!engine->idle()) engine->step();
    EXPECT_EQ(group->rank(0)->memory_use().current.weights, loaded);
    return loaded;
  };
  const std::size_t all = weights({}, false);
  const std::size_t drafter = weights({.target_offload = true}, false);
  EXPECT_GT(drafter, 0);
  EXPECT_EQ(weights({.drafter_offload = true}, false), all - drafter);
  EXPECT_EQ(weights({.target_offload = true, .drafter_offload = true}, true), all);
  EXPECT_LT(weights({.layerwise_offload = true}, true), all);
  EXPECT_LE(weights({.embedding_offload = true}, true), all - size_of(roomy().dtype) * 2048 * 192);
}

TEST_P(EngineMemory, UntiedTargetEmbedsFromTheHostAndATiedOneSaysWhyNot) {
  const std::vector<Request> requests{{{1, 2, 47}, 20, {.temperature = 1, .seed = 0}, true}};
  const auto group = make_group(1);
  EngineOptions options = roomy();
  Engine plain(group, *toy_target(), nullptr, options);
  const std::size_t weights = group->rank(0)->memory_use().current.weights;
  options.memory.offload.embedding_offload = true;
  Engine offloading(group, *toy_target(), nullptr, options);
  EXPECT_EQ(group->rank(0)->memory_use().current.weights,
            2 * weights - size_of(options.dtype) * kToyVocabulary * 16);
  EXPECT_EQ(generate(offloading, requests), generate(plain, requests));
  EXPECT_THAT(load(group, options)->offload_log().back(), HasSubstr("also its LM head"));
}

TEST_P(EngineMemory, WakeThatRunsOutOfMemoryAnywhereRollsBackAndCanBeTriedAgainOnTwoRanks) {
  const std::vector<Request> requests = mixed_requests(2);
  const auto expected = generate(*load(make_group(2), roomy()), requests);
  const auto driver = nice_mock(driver_);
  std::atomic<int> maps_left = -1;
  ON_CALL(*driver, map).WillByDefault([&](int device, void* address, std::size_t bytes) {
    if (maps_left-- == 0) fail(ErrorCode::OutOfMemory, "no room");
    driver_->map(device, address, bytes);
  });
  const auto group = std::make_shared<RankGroup>(driver, devices_for(2));
  const auto engine = load(group, roomy());
  int refusals = 0;
  const auto wake_with_ever_more_room = [&] {
    if (refusals > 0) return;
    for (engine->sleep(); engine->is_asleep(); ++refusals) {
      for (const auto& rank : group->local_ranks())
        EXPECT_EQ(rank->memory_use().current.weights, 0);
      maps_left = refusals;
      try {
        engine->wake();
      } catch (const Error& error) {
        ASSERT_EQ(error.code(), ErrorCode::OutOfMemory) << error.what();
      }
    }
    maps_left = -1;
  };
  EXPECT_EQ(generate(*engine, requests, {}, wake_with_ever_more_room), expected);
  EXPECT_GT(refusals, 6);
}

TEST_P(ExactMemory, StepThatFindsNoRoomForAParkedModelLosesNoRequest) {
  EngineOptions options = roomy();
  options.memory.offload.target_offload = true;
  const auto engine = load(make_group(1), options);
  const std::vector<Request> requests = mixed_requests(1);
  const auto expected = generate(*engine, requests);
  const std::size_t available = driver_->available_memory(0);
  void* const hog = driver_->reserve(0, available - 4096);
  driver_->map(0, hog, available - 4096);
  int refusals = 0;
  const auto make_room = [&](const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::OutOfMemory);
    ASSERT_EQ(++refusals, 1);
    driver_->unmap(0, hog, available - 4096);
  };
  EXPECT_EQ(generate(*engine, requests, make_room), expected);
  EXPECT_EQ(refusals, 1);
}

TEST_P(ExactMemory, RanksDecideForThemselvesExceptWhatMustBeInStep) {
  const auto driver = nice_mock(driver_);
  ON_CALL(*driver, is_integrated(1)).WillByDefault(testing::Return(true));
  EngineOptions options = evicting();
  options.memory.offload = {false, true, true, false, true};
  const auto group = std::make_shared<RankGroup>(driver, devices_for(2));
  const auto engine = load(group, options);
  EXPECT_THAT(engine->offload_log(), ElementsAre(testing::AllOf(HasSubstr("rank 0 offloads layers"),
                                                                HasSubstr("but not kv")),
                                                 HasSubstr("rank 1 offloads nothing")));
  EXPECT_LT(group->rank(0)->device_bytes(), group->rank(1)->device_bytes());
  const std::vector<Request> requests = returning_requests();
  EXPECT_EQ(generate(*engine, requests), generate(*load(make_group(2), roomy()), requests));
}

TEST_P(ExactMemory, EvictionThatFailsOnOneRankIsRecoveredFromByAReset) {
  const std::vector<Request> requests = returning_requests();
  const auto expected = generate(*load(make_group(2), roomy()), requests);
  const auto driver = nice_mock(driver_);
  int moves = 0;
  ON_CALL(*driver, launch).WillByDefault([&](StreamView stream, const Launch& launch) {
    if (launch.name == "copy_blocks" && stream.device == 1 && ++moves % 3 == 0) {
      fail(ErrorCode::Device, "refused");
    }
    driver_->launch(stream, launch);
  });
  const auto engine = load(std::make_shared<RankGroup>(driver, devices_for(2)), evicting());
  int resets = 0;
  const auto reset = [&](const Error&) {
    ++resets;
    engine->reset();
  };
  EXPECT_EQ(generate(*engine, requests, reset), expected);
  EXPECT_GT(resets, 0);
}

}  // namespace
}  // namespace draftgraph::test
