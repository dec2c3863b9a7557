#include "bench/guard_cost.hpp"

#include "common/limits.hpp"
#include "draftgraph/capture_context.hpp"

namespace draftgraph::bench {
namespace {

constexpr int kCalls = 200;

// Primed. The least work that adds a node, so that the checks are not lost in the noise.
Launch tiny_launch(Rank& rank) {
  constexpr int kBuffers = 8;
  Launch launch{.name = "zero_one_word", .variant = "zero one word of eight"};
  for (int i = 0; i < kBuffers; ++i) launch.writes(rank.allocate(sizeof(int)));
  launch.gpu.enqueue = [driver = rank.driver(), word = launch.accesses[0].buffer](
                           StreamView stream) { driver->zero(stream, word.data(), word.size()); };
  rank.prime([&](Recorder& recorder) { recorder.launch(launch); });
  return launch;
}

template <typename Call>
double time_one_of_many(const Call& call) {
  Stopwatch stopwatch;
  for (int i = 0; i < kCalls; ++i) call();
  return stopwatch.lap_ms() / kCalls;
}

}  // namespace

GuardCost time_launch_guards(Rank& rank, int repeats) {
  expect_within("the repeat count", repeats, 1, 10'000);
  const Launch launch = tiny_launch(rank);
  const auto captured = [&](const auto& call) {
    double time = 0;
    CaptureContext(rank).capture(rank.stream(), [&] { time = time_one_of_many(call); });
    return time;
  };
  Recorder recorder(rank);
  GuardCost cost;
  for (int i = 0; i < repeats; ++i) {
    cost.guarded.push_back(captured([&] { recorder.launch(launch); }));
    cost.bare.push_back(captured([&] { rank.driver()->launch(rank.stream(), launch); }));
  }
  return cost;
}

GuardCost time_replay_guards(Rank& rank, int repeats) {
  constexpr int kGraphs = 16;
  expect_within("the repeat count", repeats, 1, 10'000);
  const Launch launch = tiny_launch(rank);
  const Step step = [&](Recorder& recorder) { recorder.launch(launch); };
  GraphCache cache(rank);
  for (int batch = 1; batch <= kGraphs; ++batch)
    cache.capture({"round", {batch, 8}}, rank.stream(), step);
  const Graph graph =
      CaptureContext(rank).capture(rank.stream(), [&] { Recorder(rank).launch(launch); });
  const GraphKey key{"round", {1, 8}};
  GuardCost cost;
  for (int i = 0; i < repeats; ++i) {
    rank.synchronize();
    cost.guarded.push_back(time_one_of_many([&] { cache.replay(key); }));
    rank.synchronize();
    cost.bare.push_back(
        time_one_of_many([&] { rank.driver()->launch_graph(rank.stream(), graph.view()); }));
  }
  rank.synchronize();
  return cost;
}

}  // namespace draftgraph::bench
