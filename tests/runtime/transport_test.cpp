// The choice between pushes and NCCL, and the round over either.
#include "support/models.hpp"
#include "support/nice_mock.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using testing::_;
using testing::HasSubstr;

// One card gives NCCL only to separate processes, which tests/processes covers.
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

TEST_P(TransportTest, AdvertisedPeerAccessThatLosesWritesIsNotUsed) {
  const auto driver = mock();
  const auto trial = testing::Field(&Launch::name, "all_reduce");
  ON_CALL(*driver, launch(testing::Field(&StreamView::device, devices_for(2)[1]), trial))
      .WillByDefault(testing::Return());
  EXPECT_THAT(run_toy(driver), HasSubstr("peer access does not work"));
  expect_findings(testing::Each(finding("deadlock")));
}

}  // namespace
}  // namespace draftgraph::test
