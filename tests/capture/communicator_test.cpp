#include <thread>

#include "doctor/checked_sums.hpp"
#include "draftgraph/capture_context.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

// On one card NCCL takes only one thread, so there the group has one rank.
class CommunicatorTest : public BackendTest {
 protected:
  std::shared_ptr<RankGroup> group() const {
    return make_group(std::min(device_count(), 3), {}, {Transport::Nccl});
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(CommunicatorTest);

TEST_P(CommunicatorTest, GathersInRankOrderEagerlyAndInAGraph) {
  group()->run([](Rank& rank) {
    const Buffer mine = word(rank, 0);
    const Buffer all = rank.allocate(sizeof(int) * rank.world_size());
    const Communicator& nccl = rank.connect();
    const Step gather = [&](Recorder& recorder) { nccl.all_gather(recorder, mine, all); };
    rank.prime(gather);
    rank.graphs().capture_together({}, gather);
    for (const int base : {10, 20}) {
      upload_all(rank, mine, std::vector{base + rank.index()});
      base == 10 ? rank.run({}, gather) : rank.graphs().replay({});
      const std::vector<int> found = download_all<int>(rank, all);
      for (int peer = 0; peer < rank.world_size(); ++peer) EXPECT_EQ(found[peer], base + peer);
    }
    rank.barrier();
  });
}

TEST_P(CommunicatorTest, ConnectsWithNoStreamButTheRanksOwn) {
  const auto ranks = group();
  ranks->run([](Rank& rank) { rank.connect(); });
  EXPECT_EQ(driver_->calls(CallKind::CreateStream).size(), ranks->world_size());
}

TEST_P(CommunicatorTest, SizeThatWasNeverConnectedIsRefusedInACapture) {
  group()->run([](Rank& rank) {
    const Buffer values = rank.allocate(1024);
    const Communicator& nccl = rank.connect();
    rank.prime([&](Recorder& recorder) { nccl.all_reduce(recorder, values.slice(0, 4)); });
    const Step larger = [&](Recorder& recorder) { nccl.all_reduce(recorder, values); };
    EXPECT_THAT(once([&] { rank.graphs().capture_together({}, larger); }),
                fails_saying(ErrorCode::Misuse, "nccl_all_reduce of 1024 bytes", "[unprimed]"));
    Recorder recorder(rank);
    EXPECT_THAT([&] { nccl.all_reduce(recorder, values.slice(0, 3)); },
                fails_with(ErrorCode::Misuse, "floats"));
    EXPECT_THAT([&] { nccl.all_gather(recorder, values, values.slice(0, 4)); },
                fails_with(ErrorCode::Misuse, "room for"));
  });
}

TEST_P(CommunicatorTest, TeardownOrderPutsGraphsFirst) {
  std::array<std::optional<Graph>, 3> graphs;
  group()->run([&](Rank& rank) {
    const doctor::CheckedSums sums(rank);
    graphs.at(rank.index()) = CaptureContext(rank).capture(rank.stream(), [&] {
      Recorder recorder(rank);
      sums.record(recorder);
    });
  });
  if (model_) {
    EXPECT_EQ(model_->live_objects().communicators, 3);
  }
  // The group has gone, and its communicators still work.
  std::vector<std::jthread> threads;
  for (const std::optional<Graph>& graph : graphs) {
    if (!graph) continue;
    threads.emplace_back([this, replayed = *graph] {
      const Stream stream(driver_, replayed.view().device);
      replayed.replay(stream.view());
      EXPECT_NO_THROW(driver_->synchronize(stream.view()));
    });
  }
  threads.clear();
  graphs = {};
  if (model_) {
    EXPECT_EQ(model_->live_objects().communicators, 0);
  }
}

TEST_P(CommunicatorTest, AbortUnderAGraphReturnsAndItsReplayIsRefused) {
  group()->run([](Rank& rank) {
    const doctor::CheckedSums sums(rank);
    rank.graphs().capture_together({}, sums.step());
    rank.connect().abort();
    EXPECT_THAT(once([&] { rank.graphs().replay({}); }),
                fails_with(ErrorCode::PeerFailure, "was aborted"));
  });
}

TEST(Communicator, ThreadsOnOneCardAreToldWhyThereIsNone) {
  RankGroup(make_cpu_driver(1), {0, 0}).run([](Rank& rank) {
    EXPECT_THAT([&] { rank.connect(); }, fails_with(ErrorCode::Unavailable, "these share one"));
    EXPECT_EQ(rank.communicator(), nullptr);
  });
}

}  // namespace
}  // namespace draftgraph::test
