// The choice between pushes and NCCL, and the round over either.
#include "doctor/checked_sums.hpp"
#include "support/models.hpp"
#include "support/nice_mock.hpp"
#include "support/own_cards.hpp"
#include "support/scoped_setting.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using testing::_;
using testing::HasSubstr;

// One card gives NCCL only to separate processes, which tests/runtime/processes covers.
class TransportTest : public BackendTest {
 protected:
  int count_launches(const std::string& name) const {
    return static_cast<int>(
        std::ranges::count(driver_->calls(CallKind::Launch), name, &Call::name));
  }

  std::shared_ptr<MockDriver> mock() const {
    auto driver = nice_mock(driver_);
    return driver;
  }

  // Returns the transport, having checked the tokens against pushes on a sound machine.
  std::string run_toy(const std::shared_ptr<Driver>& driver,
                      Transport transport = Transport::Auto) {
    const auto group = std::make_shared<RankGroup>(driver, devices_for(2),
                                                   Deadlines{.device = std::chrono::seconds(1)},
                                                   TransportOptions{transport});
    const EngineOptions options{.max_batch = 1, .max_context = 16};
    const std::vector<Request> requests{{{1, 2}, 8, {.temperature = 1, .seed = 0}, true}};
    Engine engine(group, *toy_target(), toy_drafter().get(), options);
    Engine sound(make_group(2), *toy_target(), toy_drafter().get(), options);
    EXPECT_EQ(generate(engine, requests), generate(sound, requests));
    return engine.transport();
  }
};
DRAFTGRAPH_TEST_ON(TransportTest, Backend::CpuModel, Backend::TwoGpu);

using ManyRanks = TransportTest;
DRAFTGRAPH_TEST_ON(ManyRanks, Backend::CpuModel);

TEST_P(TransportTest, WholeRoundOverNcclAloneGivesWhatPushesDo) {
  for (const auto distribution : {DraftDistribution::Dense, DraftDistribution::Top32}) {
    const EngineOptions options{
        .max_batch = 4, .max_context = 256, .distribution = distribution, .check_ranks = true};
    const auto tokens_over = [&](const std::shared_ptr<RankGroup>& group) {
      Engine engine(group, *bundled_target(), bundled_drafter().get(), options);
      return generate(engine, mixed_requests(6));
    };
    const auto driver = mock();
    EXPECT_CALL(*driver, map_peer).Times(0);
    EXPECT_EQ(tokens_over(std::make_shared<RankGroup>(driver, devices_for(2), Deadlines{},
                                                      TransportOptions{Transport::Nccl})),
              tokens_over(make_group(2, {}, {Transport::Peer})));
  }
}

TEST_P(ManyRanks, FourOverNcclGiveWhatOneDoes) {
  for (const bool use_graphs : {true, false}) {
    const auto tokens_on = [&](int ranks) {
      Engine engine(make_group(ranks, {}, {Transport::Nccl}), *bundled_target(),
                    bundled_drafter().get(),
                    {.dtype = DType::F32, .max_context = 256, .use_graphs = use_graphs});
      std::vector<std::vector<std::int32_t>> tokens;
      for (Generation& one : generate(engine, mixed_requests(4))) tokens.push_back(one.tokens);
      return tokens;
    };
    EXPECT_EQ(tokens_on(4), tokens_on(1));
  }
}

TEST_P(TransportTest, OnlyLargeSumsGoByNccl) {
  constexpr std::size_t kRowBytes = 192 * sizeof(float);
  Engine engine(make_group(2, {}, {.largest_push = 8 * kRowBytes}), *bundled_target(),
                bundled_drafter().get(), {.max_batch = 1, .max_context = 64, .use_graphs = false});
  EXPECT_THAT(engine.transport(), HasSubstr("NCCL for sums over 6144 bytes"));
  driver_->clear();
  generate(engine, {{std::vector<std::int32_t>(8, 5), 4}});
  EXPECT_EQ(count_launches("nccl_all_reduce"), 0);
  generate(engine, {{std::vector<std::int32_t>(9, 5), 4}});
  EXPECT_GT(count_launches("nccl_all_reduce"), 0);
  EXPECT_EQ(count_launches("nccl_all_gather"), 0);
}

TEST_P(TransportTest, ForcedPushesNeverStartNccl) {
  const auto driver = mock();
  EXPECT_CALL(*driver, make_collectives).Times(0);
  EXPECT_EQ(run_toy(driver, Transport::Peer), "peer pushes");
}

TEST_P(TransportTest, OneRanksMissingPeerAccessOrNcclDecidesForAll) {
  const Error absent(ErrorCode::Device, "it is absent");
  const auto driver = mock();
  ON_CALL(*driver, map_peer(devices_for(2)[1], _)).WillByDefault(testing::Throw(absent));
  EXPECT_THAT(run_toy(driver), HasSubstr("NCCL (no pushes: rank 1: it is absent"));
  EXPECT_THAT([&] { run_toy(driver, Transport::Peer); },
              fails_with(ErrorCode::Unavailable, "[peer-mapping]"));

  ON_CALL(*driver, make_collectives).WillByDefault(testing::Throw(absent));
  EXPECT_THAT([&] { run_toy(driver); }, fails_with(ErrorCode::Unavailable, "cannot exchange data"));

  const auto without_nccl = mock();
  ON_CALL(*without_nccl, make_collectives).WillByDefault(testing::Throw(absent));
  EXPECT_THAT(run_toy(without_nccl), HasSubstr("peer pushes (no NCCL: "));
  EXPECT_THAT([&] { run_toy(without_nccl, Transport::Nccl); },
              fails_with(ErrorCode::Unavailable, "it is absent"));
}

TEST_P(TransportTest, AnNcclWhoseSumsAreWrongOrHangIsNotUsed) {
  const auto sum = testing::Field(&Launch::name, "nccl_all_reduce");
  for (const bool hangs : {false, true}) {
    const auto driver = mock();
    ON_CALL(*driver, launch(_, sum)).WillByDefault([&](StreamView stream, const Launch& launch) {
      if (!hangs) return;
      if (stream.device == devices_for(2)[0]) return driver_->launch(stream, launch);
      throw Error(ErrorCode::Timeout, "it never connects");
    });
    const char* outcome = hangs ? "did not finish" : "came out wrong";
    EXPECT_THAT(run_toy(driver),
                testing::AllOf(HasSubstr("peer pushes (no NCCL"), HasSubstr(outcome)));
    EXPECT_THAT(once([&] { run_toy(driver, Transport::Nccl); }),
                fails_saying(ErrorCode::Unavailable, outcome, "NCCL_P2P_DISABLE", "ACS"));
    expect_findings(testing::Each(finding("deadlock")));
  }
}

TEST_P(TransportTest, RanksWithACardEachTakeEveryBranchThatSharedOnesCannot) {
  for (const Transport transport : {Transport::Auto, Transport::Peer})
    expect_own_card_branches(make_group(2, {}, {transport}), *driver_);
}

// NCCL reads its setting once in a process, so only the model can show both.
class NcclCapture : public BackendTest {
 protected:
  void capture_in_turn_and_replay() {
    const auto group = make_group(2, {.host = std::chrono::seconds(3)}, {Transport::Nccl});
    std::array<std::unique_ptr<doctor::CheckedSums>, 2> sums;
    group->run(
        [&](Rank& rank) { sums.at(rank.index()) = std::make_unique<doctor::CheckedSums>(rank); });
    for (const auto& rank : group->local_ranks())
      rank->graphs().capture({}, rank->stream(), sums.at(rank->index())->step());
    group->run([&](Rank& rank) {
      rank.graphs().replay({});
      sums.at(rank.index())->expect_runs(1);
    });
  }
};
DRAFTGRAPH_TEST_ON(NcclCapture, Backend::CpuModel);

TEST_P(NcclCapture, ThreadsCanBeCapturedInTurnByDefault) {
  const ScopedSetting unset("NCCL_GRAPH_REGISTER", nullptr);
  EXPECT_NO_THROW(capture_in_turn_and_replay());
}

TEST_P(NcclCapture, WithRegistrationOnACaptureInTurnWaitsForItsPeerAndSaysSo) {
  const ScopedSetting registers("NCCL_GRAPH_REGISTER", "1");
  EXPECT_THAT(once([&] { capture_in_turn_and_replay(); }),
              fails_saying(ErrorCode::Timeout, "capture_together", "NCCL_GRAPH_REGISTER"));
  expect_findings(testing::Each(finding("deadlock", "to capture the same collective")));
}

TEST_P(NcclCapture, WithRegistrationOnAnEngineCapturesItsRanksTogether) {
  const ScopedSetting registers("NCCL_GRAPH_REGISTER", "1");
  Engine engine(make_group(2, {}, {Transport::Nccl}), *toy_target(), toy_drafter().get(),
                {.max_context = 16});
  EXPECT_EQ(generate(engine, {{{1, 2}, 8, {}, true}}).front().tokens.size(), 8);
}

TEST_P(TransportTest, AdvertisedPeerAccessThatLosesWritesIsNotUsed) {
  const auto driver = mock();
  const auto trial = testing::Field(&Launch::name, "trial_exchange");
  ON_CALL(*driver, launch(testing::Field(&StreamView::device, devices_for(2)[1]), trial))
      .WillByDefault(testing::Return());
  EXPECT_THAT(run_toy(driver), HasSubstr("peer access does not work"));
  expect_findings(testing::Each(finding("deadlock")));
}

}  // namespace
}  // namespace draftgraph::test
