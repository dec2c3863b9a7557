// The engine and the drafter with a process for each rank.
#include <csignal>
#include <thread>

#include "runtime/processes/two_processes.hpp"
#include "support/nice_mock.hpp"
#include "support/own_cards.hpp"
#include "support/stalled_draft.hpp"

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;

const EngineOptions kToyOptions{.max_batch = 1, .max_context = 32};

class ProcessEngine : public TwoProcesses {
 protected:
  void expect_same_as_threads(const TransportOptions& transport, DraftDistribution distribution,
                              const std::string& described) {
    in_both([&](const Membership& membership) {
      const EngineOptions options{
          .max_batch = 2, .max_context = 40, .distribution = distribution, .check_ranks = true};
      const auto group = join(membership, transport);
      Engine engine(group, *bundled_target(), bundled_drafter().get(), options);
      EXPECT_THAT(engine.transport(), testing::StartsWith(described));
      EXPECT_EQ(group->evidence(), make_group(2)->evidence());
      const std::vector<Generation> found = generate(engine, mixed_requests(3));
      if (membership.rank != 0) return;
      Engine threads(make_group(2), *bundled_target(), bundled_drafter().get(), options);
      EXPECT_EQ(found, generate(threads, mixed_requests(3)));
    });
  }

  // Nothing on the host stands between rank 0 and a device that waits for the dead.
  void expect_kill_ends_the_device_wait(Transport transport) {
    in_both(
        [&](const Membership& membership) {
          const auto group = join(membership, {transport}, {.device = 3s, .nccl_grace = 1h});
          CapturedDraft draft(group->rank(membership.rank));
          if (membership.rank == 1) {
            std::this_thread::sleep_for(500ms);
            raise(SIGKILL);
          }
          draft.replay();
          EXPECT_EQ(draft.fault(), DraftFault::Stalled);
          EXPECT_THAT([&] { draft.drafter().check_status(); }, blames(1));
          EXPECT_THAT(once([&] { draft.drafter().reset(); }), blames(1));
        },
        Ending::SecondIsKilled);
  }

  void expect_recovery_from_a_stall(Transport transport) {
    in_both([&](const Membership& membership) {
      const auto group = join(membership, {transport}, {.device = 2s});
      expect_recovery_from_a_stalled_draft(group->rank(membership.rank), [] { raise(SIGSTOP); });
    });
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(ProcessEngine);

// The CPU model's memory does not cross processes.
using IpcEngine = ProcessEngine;
DRAFTGRAPH_TEST_ON(IpcEngine, Backend::OneGpu, Backend::TwoGpu);

TEST_P(ProcessEngine, OverNcclAloneGivesWhatThreadsDo) {
  expect_same_as_threads({Transport::Nccl}, DraftDistribution::Dense, "NCCL");
}
TEST_P(ProcessEngine, TopTokensOverNcclAloneGiveWhatThreadsDo) {
  expect_same_as_threads({Transport::Nccl}, DraftDistribution::Top32, "NCCL");
}
TEST_P(ProcessEngine, OverTheChosenTransportGivesWhatThreadsDo) {
  expect_same_as_threads({.largest_push = 8192}, DraftDistribution::Dense,
                         on_gpu() ? "peer pushes, and NCCL" : "NCCL (no pushes");
}

// Processes on one card take turns at all of it, so each can pose as having a card of its own.
TEST_P(ProcessEngine, RanksWithACardEachTakeEveryBranchThatSharedOnesCannot) {
  in_both([&](const Membership& membership) {
    const auto posing = nice_mock(driver_);
    ON_CALL(*posing, device_info).WillByDefault([&](int device) {
      DeviceInfo info = driver_->device_info(device);
      info.uuid += std::to_string(membership.rank);
      return info;
    });
    expect_own_card_branches(std::make_shared<RankGroup>(posing, membership, Deadlines{},
                                                         TransportOptions{.largest_push = 1 << 16}),
                             *driver_);
  });
}

TEST_P(ProcessEngine, AnotherModelOnOneRankIsRefusedOnBoth) {
  in_both([&](const Membership& membership) {
    const auto target =
        override_config(toy_target(), concat(R"({"rope_theta": )", 1 + membership.rank, "e4}"));
    EXPECT_THAT(once([&] { Engine(join(membership, {}), *target, nullptr, kToyOptions); }),
                fails_saying(ErrorCode::InvalidInput, "different targets", "rope_theta"));
  });
}

TEST_P(ProcessEngine, KilledPeerEndsAWaitInNccl) {
  expect_kill_ends_the_device_wait(Transport::Nccl);
}
TEST_P(IpcEngine, KilledPeerEndsAWaitForAPush) {
  expect_kill_ends_the_device_wait(Transport::Peer);
}

TEST_P(ProcessEngine, RecoversFromAStallInNccl) { expect_recovery_from_a_stall(Transport::Nccl); }
TEST_P(IpcEngine, RecoversFromAStallOfAPush) { expect_recovery_from_a_stall(Transport::Peer); }

TEST_P(ProcessEngine, KillWithRoundsInFlightIsNamedAndTeardownReturns) {
  in_both(
      [&](const Membership& membership) {
        Engine engine(join(membership, {Transport::Nccl}, {.nccl_grace = 1h}), *toy_target(),
                      toy_drafter().get(), kToyOptions);
        engine.submit({{1}, 30, {}, true});
        for (int step = 0; step < 3; ++step) engine.step();
        if (membership.rank == 1) raise(SIGKILL);
        const auto finish = [&] {
          while (!engine.idle()) engine.step();
        };
        EXPECT_THAT(finish, blames(1));
      },
      Ending::SecondIsKilled);
}

TEST_P(ProcessEngine, StoppedProcessIsNamedAndGenerationGoesOnAfterAReset) {
  in_both([&](const Membership& membership) {
    // The reset must outlast what is left of the stop.
    Engine engine(join(membership, {Transport::Nccl}, {.host = 4s, .device = 4s}), *toy_target(),
                  toy_drafter().get(), kToyOptions);
    const Request request{{1, 2}, 12, {.temperature = 1, .seed = 0}, true};
    const std::vector<std::int32_t> expected = generate(engine, {request}).front().tokens;
    engine.submit(request);
    std::vector<std::int32_t> tokens;
    int resets = 0;
    for (int step = 0; !engine.idle(); ++step) {
      if (step == 2 && membership.rank == 1) raise(SIGSTOP);
      const auto outcome = once([&] {
        for (const Progress& progress : engine.step()) {
          tokens.insert(tokens.end(), progress.tokens.begin(), progress.tokens.end());
        }
      });
      if (!testing::Value(outcome, testing::Throws<Error>())) continue;
      if (membership.rank == 0) {
        EXPECT_THAT(outcome, blames(1));
      }
      engine.reset();
      ++resets;
    }
    EXPECT_EQ(resets, 1);
    EXPECT_EQ(tokens, expected);
  });
}

using VirtualProcesses = ProcessEngine;
DRAFTGRAPH_TEST_ON(VirtualProcesses, Backend::CpuModel);

TEST_P(VirtualProcesses, APeerThatMissedTheDevicesDeadlineIsNotAwaitedAgainOnTheHost) {
  in_both([&](const Membership& membership) {
    const auto group = join(membership, {Transport::Nccl}, {.device = 1s});
    CapturedDraft draft(group->rank(membership.rank));
    if (membership.rank == 1) return std::this_thread::sleep_for(3s);
    EXPECT_THAT(once([&] { group->run([&](Rank&) { draft.replay(); }); }),
                fails_saying(ErrorCode::Timeout, "on the device for rank 1"));
  });
}

TEST_P(ProcessEngine, DifferentOptionsOrRequestsAreRefused) {
  in_both([&](const Membership& membership) {
    const auto group = join(membership, {});
    EXPECT_THAT(
        once([&] { Engine(group, *toy_target(), nullptr, {.check_ranks = membership.rank == 0}); }),
        fails_saying(ErrorCode::Misuse, "check_ranks on", "check_ranks off"));
    Engine engine(group, *toy_target(), nullptr, kToyOptions);
    engine.submit({{1, membership.rank}, 4});
    EXPECT_THAT([&] { engine.step(); },
                fails_saying(ErrorCode::Misuse, "to admit a prompt", "[rank-mismatch]"));
  });
}

}  // namespace
}  // namespace draftgraph::test
