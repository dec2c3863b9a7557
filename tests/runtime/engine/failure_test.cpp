// One rank throws, stalls, runs out of memory or dies, with its peers as threads.
#include <thread>

#include "draftgraph/internal/fail.hpp"
#include "support/models.hpp"
#include "support/nice_mock.hpp"
#include "support/stalled_draft.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;
using testing::_;
using testing::Each;
using testing::FieldsAre;

constexpr Deadlines kShort{.device = 1s};
// In a RankGroup the model keeps its own time. Outside one, as in teardown, a deadline is real.
constexpr Deadlines kInstant{.device = 1ms, .nccl_grace = 1ms};
const EngineOptions kToyOptions{.max_batch = 2, .max_context = 32};

class Failure : public BackendTest {
 protected:
  // Threads on one card have no NCCL.
  std::vector<Transport> transports() const {
    if (device_count() == 1) return {Transport::Peer};
    return {Transport::Peer, Transport::Nccl};
  }
  // To its peers, a GPU that is given its work late is one that stalled.
  void stall(const Rank& rank) const {
    model_ ? model_->stall(rank.device(), 3 * kShort.device)
           : std::this_thread::sleep_for(2 * kShort.device);
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Failure);

using ModelledFailure = Failure;
DRAFTGRAPH_TEST_ON(ModelledFailure, Backend::CpuModel);

TEST_P(Failure, PassingStallMarksDraftsInvalidAndResetKeepsTheGraph) {
  for (const Transport transport : transports()) {
    const auto group = make_group(2, kShort, {transport});
    group->run([&](Rank& rank) {
      expect_recovery_from_a_stalled_draft(group->rank(rank.index()), [&] { stall(rank); });
    });
  }
  expect_findings(Each(finding("deadlock")));
}

TEST_P(Failure, EngineGoesOnAfterAStallAsIfThereHadBeenNone) {
  const std::vector<Request> requests{{{1, 2}, 12, {.temperature = 1, .seed = 0}, true},
                                      {{3}, 9, {0.8F, 5, 0.9F, 7}, true},
                                      {{4, 5, 6}, 6, {}, true}};
  for (const Transport transport : transports()) {
    const auto driver = nice_mock(driver_);
    const auto group =
        std::make_shared<RankGroup>(driver, devices_for(2), kShort, TransportOptions{transport});
    Engine engine(group, *toy_target(), toy_drafter().get(), kToyOptions);
    const std::vector<Generation> expected = generate(engine, requests);

    // The stall comes in each prefill and round in turn, or on a GPU, where it takes time, in a
    // few.
    int steps_to_go = 0;
    const auto count_down = [&] {
      if (--steps_to_go == 0) stall(*group->rank(1));
    };
    const auto rank_one = testing::Field(&StreamView::handle, group->rank(1)->stream().handle);
    ON_CALL(*driver, launch_graph(rank_one, _)).WillByDefault([&](auto stream, auto graph) {
      count_down();
      driver_->launch_graph(stream, graph);
    });
    driver_->clear();
    for (int step = 1; step <= 8; step += on_gpu() ? 3 : 1) {
      steps_to_go = step;
      int resets = 0;
      const auto recover = [&](const Error& error) {
        EXPECT_THAT([&] { throw Error(error); }, blames(1));
        EXPECT_THROW(engine.step(), Error);
        engine.reset();
        ++resets;
      };
      EXPECT_EQ(generate(engine, requests, recover), expected) << "step " << step;
      EXPECT_EQ(resets, 1) << "step " << step;
    }
    EXPECT_THAT(driver_->calls(CallKind::BeginCapture), testing::IsEmpty());
  }
  expect_findings(Each(finding("deadlock")));
}

TEST_P(ModelledFailure, EndlessStallOrDeathIsNamedAndTeardownReturns) {
  for (const Transport transport : transports()) {
    for (const bool dies : {false, true}) {
      // Teardown waits this long many times over, but a start-up that pauses for as long fails.
      const auto driver = make_cpu_driver({.devices = 4, .patience = 250ms});
      Engine engine(std::make_shared<RankGroup>(driver, std::vector{0, 1, 2, 3}, kInstant,
                                                TransportOptions{transport}),
                    *toy_target(4), toy_drafter(4).get(), kToyOptions);
      engine.submit({{1}, 20, {}, true});
      engine.step();
      dies ? driver->kill(2, 3) : driver->stall(2, CpuDriver::kForever, 3);
      const auto names_rank_two = testing::Throws<Error>(testing::Property(&Error::culprit, 2));
      EXPECT_THAT([&] { engine.step(); }, names_rank_two);
      EXPECT_THROW(engine.reset(), Error);
    }
  }
}

TEST_P(Failure, RankThatRunsOutOfMemoryIsNamedToItsPeer) {
  const auto group = make_group(2);
  const auto start = [&] {
    group->run([&](Rank& rank) {
      if (rank.index() == 1) rank.allocate(std::size_t{1} << 60);
      EXPECT_THAT([&] { Drafter(group->rank(0), *toy_drafter(), {}); }, blames(1));
    });
  };
  EXPECT_THAT(once(start), fails_saying(ErrorCode::OutOfMemory, "rank 1: allocating"));
  Engine engine(group, *toy_target(), toy_drafter().get(), kToyOptions);
  EXPECT_EQ(generate(engine, {{{1}, 4, {}, true}}).front().tokens.size(), 4);
}

TEST_P(ModelledFailure, TokenDivergenceIsFoundByDefault) {
  const auto driver = nice_mock(driver_);
  // Rank 1 accepts no draft, whatever the others found.
  ON_CALL(*driver, launch(testing::Field(&StreamView::device, 1),
                          testing::Field(&Launch::name, "judge_drafts")))
      .WillByDefault([&](StreamView stream, Launch launch) {
        const auto verdicts = std::ranges::find(launch.accesses, AccessMode::Write, &Access::mode);
        launch.cpu.emplace_back(
            Compute{[accepted = verdicts->buffer.data<int>()] { *accepted = 0; }});
        driver_->launch(stream, launch);
      });
  Engine engine(std::make_shared<RankGroup>(driver, devices_for(2)), *bundled_target(),
                bundled_drafter().get(), {.max_batch = 1, .max_context = 128});
  EXPECT_THAT([&] { generate(engine, {{reference_prompts()[3].prompt, 32}}); },
              fails_saying(ErrorCode::Device, "rank 1 has 0 accepted", "[token-divergence]"));
}

// At this temperature every logit is a near-tie, and so is every acceptance.
TEST_P(Failure, TokenDivergenceDoesNotHappen) {
  for (const Transport transport : transports()) {
    Engine engine(make_group(2, {}, {transport}), *toy_target(), toy_drafter().get(),
                  {.max_batch = 8, .max_context = 64, .check_ranks = true});
    std::vector<Request> requests(8, {{1}, 60, {1e4F, 0, 0.5F}, true});
    for (std::size_t i = 0; i < requests.size(); ++i) requests[i].sampling.seed = i;
    EXPECT_THAT(generate(engine, requests),
                Each(testing::Field(&Generation::tokens, testing::SizeIs(60))));
  }
}

// The calls are dealt out to several tests, since ThreadSanitizer's memory grows with each engine.
constexpr int kShares = 8;
class EveryCall : public testing::TestWithParam<std::tuple<Transport, int>> {};
INSTANTIATE_TEST_SUITE_P(Failure, EveryCall,
                         testing::Combine(testing::Values(Transport::Auto, Transport::Peer,
                                                          Transport::Nccl),
                                          testing::Range(0, kShares)));

TEST_P(EveryCall, OfAStartUpAndARoundCanFailWithNoHangOrLeak) {
  const auto target = toy_target();
  const auto drafter = toy_drafter();
  const auto run = [&](const std::shared_ptr<Driver>& driver) {
    Engine engine(std::make_shared<RankGroup>(driver, std::vector{0, 1}, kInstant,
                                              TransportOptions{std::get<Transport>(GetParam())}),
                  *target, drafter.get(), {.max_batch = 1, .max_context = 4, .seed = 0});
    return generate(engine, {{{1, 2}, 2, {1}, true}});
  };
  const std::vector<Generation> expected = run(make_cpu_driver(2));
  ASSERT_EQ(expected.front().rounds.size(), 1);

  int nth = 1 + std::get<int>(GetParam());
  for (bool was_reached = true; was_reached && !HasFailure(); nth += kShares) {
    SCOPED_TRACE(concat("call ", nth));
    const auto driver = make_cpu_driver(2);
    driver->fail_call("", nth);
    try {
      // Where one transport fails to start, the other may serve.
      EXPECT_EQ(run(driver), expected);
      // The first run to end before its failure leaves that to one of the next few calls.
      const auto call_on = [&] {
        for (int call = 0; call < kShares; ++call) driver->device_info(0);
      };
      was_reached = !testing::Value(once(call_on), testing::Throws<Error>());
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("made to fail"));
    }
    EXPECT_THAT(driver->live_objects(), FieldsAre(0, 0, 0, 0, 0));
    EXPECT_THAT(driver->take_findings(), Each(finding("deadlock")));
  }
  EXPECT_GT(nth, 500);
}

}  // namespace
}  // namespace draftgraph::test
