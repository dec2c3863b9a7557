// What else is refused before anything launches.
#include <thread>

#include "capture/select_pair.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Guards : public SelectPair {
 protected:
  void expect_refused(const std::function<void()>& misuse, const std::string& text) {
    driver_->clear();
    EXPECT_THAT(misuse, fails_with(ErrorCode::Misuse, text));
    EXPECT_THAT(launches(), IsEmpty());
    EXPECT_FALSE(CaptureContext::active());
    for (const int index : {0, 1}) drafters_[index]->capture(key_, all_positions(index));
    group_->run([&](Rank& each) { drafters_[each.index()]->replay(key_); });
    expect_winners(kPositions);
  }

  void expect_refused_in_capture(const Step& misuse, const std::string& text) {
    expect_refused([&] { drafters_[0]->capture(key_, misuse); }, text);
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Guards);

using TwoDeviceGuards = Guards;
DRAFTGRAPH_TEST_ON(TwoDeviceGuards, Backend::CpuModel, Backend::TwoGpu);

TEST_P(Guards, NestedIntent) {
  expect_refused_in_capture([&](Recorder&) { const CaptureContext inner(rank(1)); },
                            "[nested-intent]");
}

TEST_P(Guards, CapturingStreamWithNoIntent) {
  expect_refused(
      [&] {
        driver_->begin_capture(rank(1).stream(), CaptureContext(rank(1)));
        const std::shared_ptr<void> end(nullptr,
                                        [&](void*) { driver_->discard_capture(rank(1).stream()); });
        select_on({0, 1}, 0);  // rank 0 is in order, and must not launch either
      },
      "[undeclared-capture]");
}

TEST_P(Guards, OpForFewerOrMoreRanksThanDeclared) {
  expect_refused_in_capture([&](Recorder&) { select_on({0, 1}, 0); }, "rank ownership");
  const std::array streams{rank(0).stream(), rank(1).stream()};
  expect_refused(
      [&] { CaptureContext({&rank(0), &rank(1)}).capture(streams, [&] { select_on({0}, 0); }); },
      "rank ownership");
}

TEST_P(Guards, VariantPrimedOnOneRankOnly) {
  const Step lonely = [](Recorder& recorder) {
    recorder.launch({.name = "op", .variant = "lonely"});
  };
  group_->run([&](Rank& each) { each.prime(each.index() == 0 ? lonely : [](Recorder&) {}); });
  expect_refused_in_capture(lonely, "not primed on every rank");
}

TEST_P(Guards, MoreScratchThanWasPrimed) {
  expect_refused_in_capture([](Recorder& recorder) { recorder.scratch(1 << 20); }, "[unprimed]");
}

TEST_P(Guards, CallsThatWaitOrAllocate) {
  expect_refused_in_capture([&](Recorder&) { rank(0).prime(all_positions(0)); },
                            "priming is not allowed");
  expect_refused_in_capture([&](Recorder&) { rank(0).allocate(8); }, "allocation is not allowed");
  expect_refused_in_capture([&](Recorder&) { rank(0).synchronize(); }, "[unsafe-call]");
  expect_refused_in_capture([&](Recorder&) { rank(0).barrier(); }, "a barrier is not allowed");
}

TEST_P(Guards, SwallowedRefusalStillFailsTheCapture) {
  expect_refused_in_capture([&](Recorder&) { EXPECT_THROW(select_on({1}, 0), Error); },
                            "rank ownership");
  expect_refused_in_capture([&](Recorder&) { EXPECT_THROW(rank(0).upload({}, {}), Error); },
                            "an upload is not allowed");
  expect_refused_in_capture(
      [](Recorder& recorder) { EXPECT_THROW(recorder.scratch(1 << 20), Error); }, "[unprimed]");
}

TEST_P(Guards, IntentBelongsToItsThread) {
  const CaptureContext intent(rank(0));
  std::jthread([] { EXPECT_FALSE(CaptureContext::active()); }).join();
  EXPECT_TRUE(CaptureContext::active());
}

TEST_P(Guards, OneThreadCapturesBothRanksAtOnce) {
  driver_->clear();
  const std::array streams{rank(0).stream(), rank(1).stream()};
  const std::vector<Graph> graphs =
      CaptureContext({&rank(0), &rank(1)}).capture(streams, [&] { select_on({0, 1}, 0); });
  EXPECT_THAT(launches(), ElementsAre(captured_on(0), captured_on(1)));
  group_->run([&](Rank& each) { graphs[each.index()].replay(each.stream()); });
  expect_winners(1);
}

TEST_P(Guards, ReleaseWaitsForTheCaptureToEnd) {
  Buffer buffer = rank(0).allocate(8);
  driver_->clear();
  drafters_[0]->capture(key_, [&](Recorder& recorder) {
    buffer = {};
    all_positions(0)(recorder);
    EXPECT_THAT(driver_->calls(CallKind::Free), IsEmpty());
  });
  EXPECT_EQ(driver_->calls(CallKind::Free).size(), 1);
}

TEST_P(Guards, GraphKeepsItsBuffersAlive) {
  drafters_[0]->capture(key_, all_positions(0));
  driver_->clear();
  previous_[0] = {};
  EXPECT_THAT(driver_->calls(CallKind::Free), IsEmpty());
  rank(0).graphs().clear();
  EXPECT_EQ(driver_->calls(CallKind::Free).size(), 1);
}

TEST_P(TwoDeviceGuards, StreamsInAnotherOrderThanTheirRanks) {
  const std::array swapped{rank(1).stream(), rank(0).stream()};
  expect_refused([&] { CaptureContext({&rank(0), &rank(1)}).capture(swapped, [] {}); },
                 "rank 0: expected capture on device 0, but its stream is on device 1");
}

TEST_P(TwoDeviceGuards, BufferOnAnotherRanksDevice) {
  expect_refused(
      [&] {
        Recorder recorder(rank(1));
        kernels::select(recorder, *workspaces_[1], logits_[0], previous_[1], outputs_[1], 0);
      },
      "uses a buffer on device 0, but the rank is on device 1");
}

}  // namespace
}  // namespace draftgraph::test
