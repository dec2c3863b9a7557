#include <thread>

#include "draftgraph/capture_context.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using testing::IsEmpty;

class Adoption : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    rank_ = make_group(1)->rank(0);
    callers_ = std::make_unique<Stream>(driver_, rank_->device());
    target_ = word(*rank_, 0);
  }

  StreamView stream() const { return callers_->view(); }
  // The intent is gone at once, so the capture is as foreign as one begun on CUDA itself.
  void begin(StreamView on) { driver_->begin_capture(on, CaptureContext(*rank_)); }

  // CUDA tells of a graph's end a little later, on a thread of its own.
  std::size_t frees_once_released(std::size_t expected) {
    for (int tries = 0; tries < 500; ++tries) {
      rank_->prime([](Recorder&) {});
      if (driver_->calls(CallKind::Free).size() >= expected) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return driver_->calls(CallKind::Free).size();
  }

  std::shared_ptr<Rank> rank_;
  std::unique_ptr<Stream> callers_;
  Buffer target_;
};
DRAFTGRAPH_TEST_EVERYWHERE(Adoption);

using TwoDeviceAdoption = Adoption;
DRAFTGRAPH_TEST_ON(TwoDeviceAdoption, Backend::CpuModel, Backend::TwoGpu);

TEST_P(Adoption, CallersGraphRunsTheStepAndKeepsItsBuffers) {
  Step step = copying("copy", target_, word(*rank_, 7));
  Buffer unrelated = word(*rank_, 0);
  rank_->prime(step, stream());
  driver_->clear();
  begin(stream());
  adopt(*rank_, stream(), [&](Recorder& recorder) {
    step(recorder);
    unrelated = {};  // freeing it before the caller's capture ends would invalidate that
  });
  EXPECT_FALSE(CaptureContext::active());
  const GraphView graph = driver_->end_capture(stream());
  step = nullptr;
  EXPECT_EQ(frees_once_released(0), 0);
  EXPECT_EQ(value_of(*rank_, target_), 0);

  driver_->launch_graph(stream(), graph);
  driver_->synchronize(stream());
  EXPECT_EQ(value_of(*rank_, target_), 7);
  driver_->destroy_graph(graph);
  EXPECT_EQ(frees_once_released(2), 2);
}

TEST_P(Adoption, CallersGraphMayOutliveTheRank) {
  rank_->prime(copying("copy", target_, target_), stream());
  Step step = copying("copy", target_, word(*rank_, 7));
  begin(stream());
  adopt(*rank_, stream(), step);
  const GraphView graph = driver_->end_capture(stream());
  step = nullptr;
  driver_->clear();
  rank_ = make_group(1)->rank(0);
  driver_->launch_graph(stream(), graph);
  driver_->synchronize(stream());
  EXPECT_EQ(value_of(*rank_, target_), 7);
  EXPECT_THAT(driver_->calls(CallKind::Free), IsEmpty());
  driver_->destroy_graph(graph);
  EXPECT_EQ(frees_once_released(1), 1);
}

TEST_P(Adoption, HasTheSameGuards) {
  const Step step = copying("copy", target_, word(*rank_, 7));
  rank_->prime(step);
  EXPECT_THAT([&] { adopt(*rank_, stream(), step); },
              fails_with(ErrorCode::Misuse, "rank 0: expected capture"));
  const auto expect_refused = [&](const Step& fault, const std::string& rule) {
    begin(stream());
    EXPECT_THAT(once([&] { adopt(*rank_, stream(), fault); }), fails_with(ErrorCode::Misuse, rule));
    driver_->discard_capture(stream());
  };
  expect_refused(step, "[unprimed]");
  expect_refused([&](Recorder&) { rank_->synchronize(); }, "[unsafe-call]");
  expect_refused([&](Recorder&) { adopt(*rank_, stream(), step); }, "[nested-intent]");
  expect_refused(
      [&](Recorder&) {
        Recorder own(*rank_);
        EXPECT_THROW(step(own), Error);
      },
      "[escaped-work]");
  EXPECT_EQ(value_of(*rank_, target_), 0);
}

TEST_P(TwoDeviceAdoption, CaptureOnAnotherDeviceIsRefused) {
  const Stream other(driver_, devices_for(2)[1]);
  begin(other.view());
  EXPECT_THAT([&] { adopt(*rank_, other.view(), [](Recorder&) { ADD_FAILURE(); }); },
              fails_with(ErrorCode::Misuse, "[wrong-device]"));
  driver_->discard_capture(other.view());
}

}  // namespace
}  // namespace draftgraph::test
