#include "draftgraph/capture_context.hpp"
#include "draftgraph/cpu_driver.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "draftgraph/testing.hpp"
#include "support/nice_mock.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;
using testing::_;

TEST(RankGroup, RanksOnOneCardDivideItsSms) {
  const RankGroup group(make_cpu_driver(2), {0, 1, 1});
  EXPECT_EQ(group.rank(0)->sm_budget(), 100);
  EXPECT_EQ(group.rank(1)->sm_budget(), 66);
  EXPECT_EQ(group.rank(2)->sm_budget(), 66);
}

TEST(RankGroup, OnlyARankWithPeersLeavesSmsFreeUnlessItIsTold) {
  const auto budget = [](const std::vector<int>& devices, std::optional<int> spare) {
    const RankGroup group(make_cpu_driver(2), devices, {}, {.spare_sms = spare});
    EXPECT_FALSE(shares_device(*group.rank(0)));
    return group.rank(0)->sm_budget();
  };
  EXPECT_EQ(budget({0}, {}), 132);
  EXPECT_EQ(budget({0, 1}, {}), 100);
  EXPECT_EQ(budget({0, 1}, 0), 132);
  EXPECT_EQ(budget({0}, 8), 124);
  for (const int spare : {-1, 132})
    EXPECT_THAT([&] { budget({0}, spare); }, fails_with(ErrorCode::InvalidInput, "0 to 131"));
}

TEST(RankGroup, UnknownDeviceIsRefused) {
  EXPECT_THAT([] { const RankGroup group(make_cpu_driver(2), {0, 2}); },
              fails_with(ErrorCode::InvalidInput, "rank 1: there is no device 2"));
}

TEST(RankGroup, MoreRanksOnACardThanItHasQueuesAreRefused) {
  const auto driver = nice_mock(make_cpu_driver(2));
  ON_CALL(*driver, device_info).WillByDefault(testing::Return(DeviceInfo{.work_queues = 2}));
  EXPECT_EQ(RankGroup(driver, {0, 0, 1, 1}).world_size(), 4);
  EXPECT_THAT([&] { const RankGroup group(driver, {0, 1, 1, 1}); },
              fails_with(ErrorCode::InvalidInput, "3 ranks cannot share device 1"));
}

TEST(RankGroup, EvidenceCountsDistinctRealCards) {
  EXPECT_EQ(RankGroup(make_cpu_driver(2), {0, 1}).evidence(), "cpu-model");
  const auto driver = nice_mock(make_cpu_driver(3));
  ON_CALL(*driver, device_info).WillByDefault([](int device) {
    return DeviceInfo{.uuid = device == 1 ? "second card" : "first card"};
  });
  EXPECT_EQ(RankGroup(driver, {0, 2}).evidence(), "one-gpu");
  EXPECT_EQ(RankGroup(driver, {1, 1}).evidence(), "one-gpu");
  EXPECT_EQ(RankGroup(driver, {0, 1}).evidence(), "two-gpu");
}

TEST(RankGroup, FailureReleasesWaitingRanksAndIsTheOneReported) {
  const auto driver = nice_mock(make_cpu_driver(3));
  ON_CALL(*driver, allocate(2, _, _))
      .WillByDefault(testing::Throw(Error(ErrorCode::OutOfMemory, "card 2 is full")));
  RankGroup group(driver, {0, 1, 2}, {.host = 1h});
  EXPECT_THAT([&] { group.run([](Rank& rank) { rank.share(rank.allocate(8)); }); },
              fails_with(ErrorCode::OutOfMemory, "card 2 is full"));
  EXPECT_NO_THROW(group.run([](Rank& rank) { rank.barrier(); }));
}

TEST(RankGroup, DeviceWaitForARankThatWasItselfWaitingNamesTheStalledOne) {
  const RankGroup group(make_cpu_driver(3), {0, 1, 2}, {.host = 10ms});
  Rank& ahead = *group.rank(1);
  const WaitStatus status = wait_status(ahead);
  ahead.synchronize();
  *status.pinned.data<std::uint32_t>() = 1 + 2;  // as a kernel that gave up on rank 2 would
  EXPECT_THAT([&] { ahead.check_status(); }, blames(2));
  EXPECT_THAT([&] { group.rank(2)->barrier(); }, blames(0));
  EXPECT_THAT([&] { ahead.check_status(); }, blames(0));
}

TEST(RankGroup, SharingMapsEveryPeer) {
  const auto driver = nice_mock(make_cpu_driver(2));
  EXPECT_CALL(*driver, map_peer(0, 1));
  EXPECT_CALL(*driver, map_peer(1, 0));
  RankGroup(driver, {0, 1}).run([](Rank& rank) {
    const std::vector<Buffer> buffers = rank.share(rank.allocate(8));
    EXPECT_EQ(buffers.at(0).device(), 0);
    EXPECT_EQ(buffers.at(1).device(), 1);
  });
}

TEST(CaptureContext, EndsTheCaptureBeforeReportingTheBodysFailure) {
  const auto driver = nice_mock(make_cpu_driver(1));
  const RankGroup group(driver, {0});
  const testing::InSequence in_order;
  EXPECT_CALL(*driver, begin_capture);
  EXPECT_CALL(*driver, discard_capture);
  Rank& rank = *group.rank(0);
  EXPECT_THROW(CaptureContext(rank).capture(rank.stream(), [] { throw std::range_error("body"); }),
               std::range_error);
  EXPECT_FALSE(driver->is_capturing(rank.stream()));
}

}  // namespace
}  // namespace draftgraph::test
