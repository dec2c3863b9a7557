// What the seed decides, and what happens when nothing can run.
#include <barrier>
#include <numeric>
#include <set>

#include "draftgraph/testing.hpp"

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::IsEmpty;

// The order of everything that ranks do, on the host and on their devices.
std::string story(std::uint64_t seed) {
  std::string told;
  RankGroup(make_cpu_driver({.devices = 3, .seed = seed}), {0, 1, 2}).run([&](Rank& rank) {
    for (int round = 0; round < 4; ++round) {
      const auto on_device = static_cast<char>('a' + rank.index());
      Recorder(rank).launch(
          {.name = "note", .cpu = {Compute{[&told, on_device] { told += on_device; }}}});
      told += static_cast<char>('A' + rank.index());
      if (round == 1) rank.barrier();
      rank.synchronize();
    }
  });
  return told;
}

TEST(Schedule, SeedDecidesTheWholeRunOfAGroup) {
  std::set<std::string> stories;
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    const std::string first = story(seed);
    EXPECT_EQ(story(seed), first);
    stories.insert(first);
  }
  EXPECT_GT(stories.size(), 40);
}

TEST(Schedule, RanksThatMeetByTheirOwnMeansStillFinish) {
  const auto driver = make_cpu_driver({.devices = 2, .patience = 50ms});
  std::barrier meeting(2);
  RankGroup(driver, {0, 1}).run([&](Rank& rank) {
    for (int round = 0; round < 100; ++round) {
      meeting.arrive_and_wait();
      rank.barrier();
    }
  });
  EXPECT_THAT(driver->take_findings(), IsEmpty());
}

TEST(Schedule, SixtyFourIntegratedDevices) {
  std::vector<int> devices(CpuModelOptions::kMaxDevices);
  std::iota(devices.begin(), devices.end(), 0);
  const auto driver = make_cpu_driver({.devices = 64, .integrated = true, .memory = 100});
  RankGroup(driver, devices).run([](Rank& rank) {
    EXPECT_TRUE(rank.driver()->is_integrated(rank.device()));
    const std::vector<Buffer> all = rank.share(rank.allocate(60));
    EXPECT_EQ(all.back().device(), 63);
    EXPECT_THAT([&] { rank.allocate(60, MemoryKind::Pinned); },
                fails_with(ErrorCode::OutOfMemory, "60 bytes"));
  });
  EXPECT_THAT([] { make_cpu_driver(65); }, fails_with(ErrorCode::InvalidInput, "1 to 64"));
}

// Two ranks that signal each other and wait. Deadlines of hours show that no real time passes.
class Trouble : public testing::Test {
 protected:
  void exchange(Rank& rank) {
    const int me = rank.index();
    Recorder(rank).launch(
        {.name = "exchange",
         .cpu = {Signal{&counters_[1 - me]}, Wait{&counters_[me], &one_, 1h, &statuses_[me]}}});
    rank.synchronize();
  }
  void exchange_on_both() {
    group_.run([&](Rank& rank) { exchange(rank); });
  }

  std::shared_ptr<CpuDriver> driver_ = make_cpu_driver({.devices = 2, .patience = 1h});
  RankGroup group_{driver_, {0, 1}, {.host = 5h}};
  std::array<std::uint32_t, 2> counters_{};
  std::array<std::uint32_t, 2> statuses_{};
  std::uint32_t one_ = 1;
};

TEST_F(Trouble, DeadlockSaysWhoWaitsForWhatAndEndsAtTheDeadline) {
  group_.run([&](Rank& rank) {
    if (rank.index() == 0) exchange(rank);
    rank.barrier();
  });
  EXPECT_THAT(statuses_, ElementsAre(1, 0));
  EXPECT_THAT(driver_->take_findings(),
              ElementsAre(AllOf(finding("deadlock", "rank 0, in synchronize, waits for stream 1"),
                                finding("deadlock", "rank 1, in all_gather, waits for rank 0"),
                                finding("deadlock", "in 'exchange', waits for signal 1"))));
}

TEST_F(Trouble, RankThatSkipsARendezvousIsNamed) {
  const auto lonely = [](Rank& rank) {
    if (rank.index() == 0) rank.barrier();
  };
  EXPECT_THAT([&] { group_.run(lonely); }, fails_with(ErrorCode::Timeout, "rank 1 was silent"));
  EXPECT_THAT(driver_->take_findings(), ElementsAre(finding("deadlock", "waits for rank 1")));
}

TEST_F(Trouble, ShortStallOnlyDelays) {
  driver_->stall(1, 59min);
  exchange_on_both();
  EXPECT_THAT(statuses_, ElementsAre(0, 0));
  EXPECT_THAT(driver_->take_findings(), IsEmpty());
}

TEST_F(Trouble, LongStallMakesThePeerMissItsDeadline) {
  driver_->stall(1, 61min);
  exchange_on_both();
  EXPECT_THAT(statuses_, ElementsAre(1, 0));
  EXPECT_THAT(driver_->take_findings(), ElementsAre(finding("deadlock", "device 1 is stalled")));
}

TEST_F(Trouble, EndlessStallHangsNobody) {
  driver_->stall(1);
  EXPECT_THAT([&] { exchange_on_both(); }, fails_with(ErrorCode::Timeout, "would wait for ever"));
}

TEST_F(Trouble, DeviceDiesAfterItsLastLaunch) {
  driver_->kill(1, 2);
  exchange_on_both();
  ++one_;
  EXPECT_THAT([&] { exchange_on_both(); },
              fails_with(ErrorCode::Device, "device 1: the device has died"));
  ++one_;
  EXPECT_THAT([&] { exchange_on_both(); }, fails_with(ErrorCode::Device, "has died"));
  EXPECT_THAT(statuses_, ElementsAre(1, 0));
}

TEST_F(Trouble, OnlyTheChosenCallFails) {
  Rank& rank = *group_.rank(0);
  driver_->fail_call("allocate", 2);
  rank.allocate(8);
  EXPECT_THAT([&] { rank.allocate(8); }, fails_with(ErrorCode::OutOfMemory, "made to fail"));
  rank.allocate(8);
  EXPECT_THAT([&] { driver_->fail_call("alocate"); },
              fails_with(ErrorCode::InvalidInput, "alocate"));
}

TEST_F(Trouble, EachCallOfACaptureAndAReplayCanFail) {
  const RankGroup alone(driver_, {0});
  Rank& rank = *alone.rank(0);
  int runs = 0;
  GraphKey key;
  const auto attempt = [&] {
    key.shape.push_back(1);  // a new one, since replacing a graph makes a call of its own
    rank.graphs().capture(key, rank.stream(), [&](Recorder& recorder) {
      recorder.launch({.name = "count", .cpu = {Compute{[&] { ++runs; }}}});
    });
    rank.graphs().replay(key);
    rank.synchronize();
  };
  for (int nth = 1; nth <= 8; ++nth) {
    driver_->fail_call("", nth);
    EXPECT_THAT(attempt, fails_with(ErrorCode::Device, "made to fail")) << nth;
  }
  attempt();
  EXPECT_EQ(runs, 2);  // the last failure was in the wait, after a launch
}

TEST(UnseenThread, IsDeadlockedOnceItsPatienceRunsOut) {
  const auto driver = make_cpu_driver({.patience = 20ms});
  const Stream stream(driver, 0);
  driver->stall(0);
  driver->launch(stream.view(), {.name = "never"});
  EXPECT_THAT([&] { driver->synchronize(stream.view()); },
              fails_with(ErrorCode::Timeout, "stream 1"));
  EXPECT_THAT(driver->take_findings(),
              ElementsAre(finding("deadlock", "thread 1, in synchronize")));
}

}  // namespace
}  // namespace draftgraph::test
