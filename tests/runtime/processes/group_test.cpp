// Groups of processes, below the engine.
#include <barrier>
#include <thread>

#include "doctor/checked_sums.hpp"
#include "draftgraph/internal/fail.hpp"
#include "runtime/processes/two_processes.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::test {
namespace {

using doctor::CheckedSums;

using ProcessGroup = TwoProcesses;
DRAFTGRAPH_TEST_EVERYWHERE(ProcessGroup);

TEST_P(ProcessGroup, RefusalsAreTheSameOnBothAndLeaveNcclUsable) {
  in_both([&](const Membership& membership) {
    join(membership, {Transport::Nccl})->run([](Rank& rank) {
      const CheckedSums sums(rank);
      for (const int collectives_first : {0, 1}) {
        const Step throws_on_one = [&](Recorder& recorder) {
          for (int i = 0; i < (rank.index() == 1 ? collectives_first : 2); ++i)
            sums.record(recorder);
          if (rank.index() == 1) throw std::range_error("a bug");
        };
        EXPECT_THAT(once([&] { rank.graphs().capture_together({"a"}, throws_on_one); }),
                    fails_with(ErrorCode::PeerFailure, "rank 1 failed: a bug"));
      }
      rank.run({"a"}, sums.step());
      for (const char* name : {"a", "b"}) rank.graphs().capture_together({name}, sums.step());
      EXPECT_THAT(once([&] { rank.graphs().replay({rank.index() == 0 ? "a" : "b"}); }),
                  fails_with(ErrorCode::Misuse, "[collective-order]"));
      for (int i = 0; i < 100; ++i) rank.graphs().replay({i % 3 == 0 ? "a" : "b"});
      sums.expect_runs(101);
    });
  });
}

TEST_P(ProcessGroup, OutOfMemoryReachesThePeerOnceAndTheGroupGoesOn) {
  in_both([&](const Membership& membership) {
    const auto group = join(membership, {});
    const auto outcome = once([&] {
      group->run([](Rank& rank) {
        rank.allocate(rank.index() == 1 ? std::size_t{1} << 60 : 4);
        rank.barrier();
      });
    });
    EXPECT_THAT(outcome,
                fails_saying(membership.rank == 1 ? ErrorCode::OutOfMemory : ErrorCode::PeerFailure,
                             "rank 1", "allocating"));
    group->run([](Rank& rank) { EXPECT_EQ(rank.agree("to go on").size(), 2); });
    EXPECT_THAT([&] { group->rank(1 - membership.rank); },
                fails_with(ErrorCode::Misuse, "not in this process"));
  });
}

TEST_P(ProcessGroup, FailureAfterATasksLastMeetingIsInTheSameTaskForBoth) {
  in_both([&](const Membership& membership) {
    const auto group = join(membership, {});
    for (int task = 0; task < 3; ++task) {
      const auto outcome = once([&] {
        group->run([&](Rank& rank) {
          rank.agree(concat("to run task ", task));
          if (task == 1 && rank.index() == 0) fail(ErrorCode::Device, "too late");
        });
      });
      EXPECT_EQ(testing::Value(outcome, testing::Throws<Error>()), task == 1) << task;
    }
  });
}

TEST_P(ProcessGroup, DifferentSettingsAreRefused) {
  in_both([&](const Membership& membership) {
    EXPECT_THAT(
        once([&] { join(membership, {membership.rank == 0 ? Transport::Peer : Transport::Nccl}); }),
        fails_saying(ErrorCode::Misuse, "transport peer", "transport nccl"));
  });
}

// Two groups on one model stand for processes, so that memory can cross between them.
class ModelledIpc : public testing::Test {
 protected:
  void on_both(const std::function<void(Rank&)>& task) {
    std::vector<std::string> board(2);
    std::barrier both(2);
    const auto as_rank = [&](int rank) {
      const auto all_gather = [&](const std::string& mine) {
        board[rank] = mine;
        both.arrive_and_wait();
        std::vector<std::string> all = board;
        both.arrive_and_wait();
        return all;
      };
      RankGroup group(driver_, Membership{rank, 2, rank, all_gather}, {}, {Transport::Peer});
      EXPECT_NO_THROW(group.run(task));
    };
    const std::jthread second(as_rank, 1);
    as_rank(0);
  }

  std::shared_ptr<CpuDriver> model_ =
      make_cpu_driver({.devices = 2, .patience = std::chrono::seconds(60)});
  std::shared_ptr<MockDriver> driver_ = nice_mock(model_);
};

TEST_F(ModelledIpc, PushesCrossByHandles) {
  EXPECT_CALL(*driver_, map_peer).Times(0);
  EXPECT_CALL(*driver_, import_memory).Times(testing::AtLeast(2));
  on_both([](Rank& rank) {
    const CheckedSums sums(rank);
    for (int i = 0; i < 3; ++i) rank.run({}, sums.step());
    sums.expect_runs(3);
  });
  EXPECT_THAT(model_->take_findings(), testing::IsEmpty());
}

TEST_F(ModelledIpc, AnExportIsFreedOnlyAfterItsImporterHasClosedIt) {
  std::atomic<bool> is_mapped = false;
  std::atomic<const void*> exported = nullptr;
  std::atomic<int> frees = 0;
  ON_CALL(*driver_, import_memory(1, testing::_))
      .WillByDefault([&](int device, const std::string& handle) {
        const std::shared_ptr<void> mapping = model_->import_memory(device, handle);
        is_mapped = true;
        return std::shared_ptr<void>(mapping.get(), [&, mapping](void*) { is_mapped = false; });
      });
  ON_CALL(*driver_, free).WillByDefault([&](int device, MemoryKind kind, void* address) {
    if (address == exported) {
      EXPECT_FALSE(is_mapped);
      ++frees;
    }
    model_->free(device, kind, address);
  });
  on_both([&](Rank& rank) {
    std::vector<Buffer> all = rank.share(rank.allocate(4));
    if (rank.index() == 0) {
      exported = all[0].data();
      all.clear();  // which does not wait for the peer
    }
    rank.barrier();
    EXPECT_EQ(frees, 0);
    rank.barrier();
  });
  EXPECT_EQ(frees, 1);
  EXPECT_EQ(model_->live_objects().allocations, 0);
}

TEST_F(ModelledIpc, PeerMappingThatCannotBeExportedFailsOnBoth) {
  ON_CALL(*driver_, export_memory(1, testing::_))
      .WillByDefault(testing::Throw(Error(ErrorCode::Device, "it is virtual memory")));
  on_both([](Rank& rank) {
    EXPECT_THAT(
        once([&] { rank.share(rank.allocate(4)); }),
        fails_saying(ErrorCode::Unavailable, "rank 1: it is virtual memory", "[peer-mapping]"));
  });
}

TEST(Membership, BadOnesAreRefused) {
  const auto refused = [](const Membership& membership, const std::string& text) {
    EXPECT_THAT([&] { const RankGroup group(make_cpu_driver(1), membership); },
                fails_with(ErrorCode::InvalidInput, text));
  };
  const auto alone = [](const std::string& mine) { return std::vector{mine}; };
  refused({2, 2, 0, alone}, "no rank 2");
  refused({0, 65, 0, alone}, "1 to 64 ranks");
  refused({0, 2, 0}, "needs an all_gather");
  refused({0, 2, 0, alone}, "the 2 ranks' bytes");
  refused({0, 1, 3, alone}, "no device 3");
}

}  // namespace
}  // namespace draftgraph::test
