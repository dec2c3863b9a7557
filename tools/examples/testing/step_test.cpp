#include <draftgraph/testing.hpp>

using namespace draftgraph;
using namespace draftgraph::test;

using MyStep = BackendTest;
DRAFTGRAPH_TEST_EVERYWHERE(MyStep);

TEST_P(MyStep, IsCapturedOnEveryRank) {
  make_group(2)->run([](Rank& rank) {
    const Buffer logits = rank.allocate(256);
    const Step step = [&](Recorder& recorder) {
      Launch launch{.name = "score"};
      launch.writes(logits);
      launch.gpu.enqueue = [&](StreamView stream) {  // launch your kernel here instead
        make_cuda_driver()->zero(stream, logits.data(), logits.size());
      };
      recorder.launch(launch);
    };
    rank.prime(step);
    rank.graphs().capture({"step", {1}}, rank.stream(), step);
    rank.graphs().replay({"step", {1}});
    rank.synchronize();
  });
  EXPECT_THAT(driver_->calls(CallKind::Launch), testing::Each(captured_launch("score")));
  EXPECT_THAT(driver_->graphs(), testing::ElementsAre(has_ops("score"), has_ops("score")));
}
