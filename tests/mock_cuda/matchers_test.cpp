#include <gtest/gtest-spi.h>

#include "draftgraph/capture_context.hpp"
#include "draftgraph/testing.hpp"

namespace draftgraph::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

using Matchers = BackendTest;
DRAFTGRAPH_TEST_EVERYWHERE(Matchers);

TEST_P(Matchers, SeeOneLogAndOneShapeOnEveryBackend) {
  const auto group = make_group(1);
  Rank& rank = *group->rank(0);
  const Buffer memory = rank.allocate(8);
  const Stream side(driver_, 0);
  const Event event(driver_, 0);
  const auto order = [&](StreamView before, StreamView after) {
    driver_->record_event(before, event.view());
    driver_->wait_event(after, event.view());
  };
  const Buffer spare = rank.allocate(8);
  // Not through the recording driver, which would take it for an op of its own.
  const auto enqueue = [&](StreamView stream) {
    make_cuda_driver()->zero(stream, spare.data(), 8);
  };
  const auto launch = [&](const char* name) {
    Recorder(rank).launch({.name = name, .gpu = {enqueue}});
  };

  driver_->clear();
  launch("warm");
  CaptureContext(rank).capture(rank.stream(), [&] {
    launch("open");
    order(rank.stream(), side.view());
    driver_->zero(side.view(), memory.data(), 8);
    launch("beside");
    order(side.view(), rank.stream());
    launch("close");
  });
  CaptureContext(rank).capture(rank.stream(), [&] {
    launch("one");
    launch("two");
  });

  EXPECT_THAT(driver_->calls(), testing::Contains(call_of(CallKind::BeginCapture, 0)).Times(2));
  const std::vector<Call> launches = driver_->calls(CallKind::Launch);
  EXPECT_THAT(launches.at(0), AllOf(eager_launch("warm", 0), Not(captured_launch("warm")),
                                    Not(eager_launch("warm", 1))));
  EXPECT_THAT(launches.at(1), AllOf(captured_launch(HasSubstr("pen")), Not(eager_launch("open"))));
  EXPECT_THAT(driver_->graphs(),
              ElementsAre(AllOf(has_ops("open", "zero", "beside", "close"), Not(is_chain()),
                                runs_beside("zero", "beside"), Not(runs_beside("open", "close")),
                                runs_before("open", "close"), Not(runs_before("zero", "beside")),
                                Not(runs_before("open", "absent"))),
                          AllOf(has_ops("one", "two"), is_chain())));
}

TEST(Dot, NamesStayText) {
  const std::string dot = to_dot({1, {"a\"]; evil \\N &lt;\n", "b"}, {{0, 1}}});
  EXPECT_THAT(dot, HasSubstr(R"(n0 [label="a\"]; evil \\N &amp;lt;\n"];)"));
  EXPECT_THAT(dot, HasSubstr("n0 -> n1;"));
}

using Fixture = BackendTest;
DRAFTGRAPH_TEST_ON(Fixture, Backend::CpuModel);

struct Racing : BackendTest {
  void TestBody() override {
    SetUp();
    const auto group = make_group(2);
    const Buffer shared = group->rank(0)->allocate(4, MemoryKind::Pinned);
    group->run([&](Rank& rank) {
      Recorder(rank).launch({.name = "write", .accesses = {{shared, AccessMode::Write}}});
      rank.barrier();
      rank.synchronize();
    });
  }
};

TEST_P(Fixture, FailsATestThatLeavesAFinding) {
  EXPECT_NONFATAL_FAILURE(Racing().TestBody(), "stream-race");
}

}  // namespace
}  // namespace draftgraph::test
