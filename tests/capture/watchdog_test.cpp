// The deadline on real NCCL's collectives, with counts that the test moves in place of a device.
#include "collectives/watchdog.hpp"

#include <gtest/gtest.h>

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;

constexpr int kRanks = 3;

class WatchdogTest : public testing::Test {
 protected:
  struct Device {
    std::uint32_t marks = 0;
    std::uint32_t status = 0;
    std::atomic<bool> failed = false;
    std::atomic<bool> aborted = false;
  };

  void start(const Deadlines& deadlines, const std::array<std::uint32_t, kRanks>& marks) {
    std::vector<std::unique_ptr<Post>> posts = make_thread_posts(kRanks, deadlines.host);
    for (int rank = 0; rank < kRanks; ++rank) {
      Device& device = devices_[rank];
      device.marks = marks[rank];
      watchdogs_[rank] = std::make_unique<Watchdog>(
          Watchdog::Subject{rank, kRanks, deadlines, &device.marks, &device.status,
                            [&] { return device.failed.load(); }, [&] { device.aborted = true; }},
          std::move(posts[rank]));
    }
  }

  std::uint32_t status(int rank) { return std::atomic_ref(devices_[rank].status).load(); }

  static bool eventually(const std::function<bool()>& holds) {
    for (int tries = 0; tries < 6000 && !holds(); ++tries) std::this_thread::sleep_for(10ms);
    return holds();
  }

  std::array<Device, kRanks> devices_;
  std::array<std::unique_ptr<Watchdog>, kRanks> watchdogs_;
};

TEST_F(WatchdogTest, NamesTheDeviceThatIsBehindAndLetsItCatchUp) {
  start({.device = 1s, .nccl_grace = 1h}, {5, 5, 4});
  ASSERT_TRUE(
      eventually([&] { return watchdogs_[0]->is_overdue() && watchdogs_[1]->is_overdue(); }));
  EXPECT_EQ(status(0), 3);
  EXPECT_EQ(status(1), 3);
  EXPECT_EQ(status(2), 0);
  std::atomic_ref(devices_[0].marks).store(6);
  EXPECT_FALSE(watchdogs_[0]->is_overdue());
  EXPECT_FALSE(devices_[0].aborted);
}

TEST_F(WatchdogTest, NamesASilentRankWhoseDeviceWasLevelAndAbortsAfterTheGrace) {
  start({.device = 1s, .nccl_grace = 100ms}, {5, 5, 5});
  watchdogs_[2].reset();
  ASSERT_TRUE(eventually([&] { return devices_[0].aborted.load(); }));
  EXPECT_EQ(status(0), 3);
}

TEST_F(WatchdogTest, AbortsAtOnceWhenNcclReportsAFailure) {
  start({.device = 1h}, {5, 4, 4});
  devices_[0].failed = true;
  ASSERT_TRUE(eventually([&] { return devices_[0].aborted.load(); }));
  EXPECT_NE(status(0), 0);
}

}  // namespace
}  // namespace draftgraph::test
