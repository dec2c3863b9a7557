#include "draftgraph/layer_offload.hpp"

#include "core/copy.hpp"
#include "draftgraph/capture_context.hpp"
#include "runtime/memory/tensors.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;
using testing::Key;

constexpr int kLayers = 5;
constexpr std::int64_t kWeightBytes = 3 << 20;

// Each layer's work is to copy its weight to a place of its own.
class LayerOffloadTest : public OneRankTest {
 protected:
  LayerOffload& offload() {
    if (offload_) return *offload_;
    offload_ = std::make_unique<LayerOffload>(rank());
    for (int layer = 0; layer < kLayers; ++layer) {
      offload_->attach({{"weight", random_tensor(rank(), "u8", {kWeightBytes}, layer)}},
                       {{"counter", random_tensor(rank(), "i32", {}, 100 + layer)}});
      seen_.push_back(rank().allocate(kWeightBytes));
    }
    return *offload_;
  }

  Step pass() {
    offload().on_device(0);
    return [this](Recorder& recorder) {
      offload().run(recorder, [&](int layer) {
        recorder.launch(
            kernels::copy_by_engine(seen_[layer], offload().on_device(layer).at("weight").buffer));
      });
    };
  }

  void change(int layer, unsigned seed) {
    const LayerOffload::Mutation mutation = offload().mutate(layer);
    upload_all(rank(), mutation.tensors.at("weight").buffer, random_bytes(kWeightBytes, seed));
    offload().commit(mutation);
  }

  void expect_seen(const std::vector<unsigned>& seeds) {
    for (int layer = 0; layer < kLayers; ++layer) {
      EXPECT_TRUE(bytes_in(rank(), seen_[layer]) == random_bytes(kWeightBytes, seeds[layer]));
      driver_->zero(rank().stream(), seen_[layer].data(), kWeightBytes);
    }
  }

  const void* arena_of(int layer) { return offload().on_host(layer).at("weight").buffer.data(); }

  std::unique_ptr<LayerOffload> offload_;
  std::vector<Buffer> seen_;
};
DRAFTGRAPH_TEST_ON(LayerOffloadTest, Backend::CpuModel, Backend::OneGpu);

TEST_P(LayerOffloadTest, WeightsMoveAndLargeBuffersFollowWhenAsked) {
  const Tensors weights{{"weight", random_tensor(rank(), "bf16", {4, 4}, 1)}};
  const Tensors buffers{{"large", random_tensor(rank(), "u8", {1 << 20}, 2)},
                        {"small", random_tensor(rank(), "u8", {(1 << 20) - 1}, 3)}};
  LayerOffload layers(rank());
  EXPECT_EQ(layers.attach(weights, buffers), 0);
  EXPECT_EQ(layers.attach(weights, buffers, true), 1);
  EXPECT_THAT(layers.on_host(0), ElementsAre(Key("weight")));
  EXPECT_THAT(layers.on_host(1), ElementsAre(Key("large"), Key("weight")));
  EXPECT_TRUE(is_page_locked(layers.on_host(1).at("large").buffer.data()));
  EXPECT_EQ(layers.on_device(1).at("small").buffer.data(), buffers.at("small").buffer.data());
  EXPECT_THAT([&] { layers.attach(weights); }, fails_with(ErrorCode::Misuse, "attach all"));
  EXPECT_THAT([&] { layers.on_host(2); }, fails_with(ErrorCode::InvalidInput, "no layer 2"));
}

TEST_P(LayerOffloadTest, EachLayerIsWholeInItsTurnWithOnlyTwoOnTheDevice) {
  rank().run({"pass"}, pass());
  expect_seen({0, 1, 2, 3, 4});
  EXPECT_EQ(rank().memory_use().current.weights, 2 * kWeightBytes);
  Recorder recorder(rank());
  EXPECT_THAT([&] { offload().wait(recorder, 0); }, fails_with(ErrorCode::Misuse, "prefetch it"));
}

TEST_P(LayerOffloadTest, GraphForksACopyStreamThatRunsAheadOfTheWork) {
  rank().graphs().capture({"pass"}, rank().stream(), pass());
  // In the order issued: copies 0 and 1, work 0, copy 2, work 1, and so on.
  const std::vector<GraphShape::Edge> edges = driver_->graphs().back().edges;
  EXPECT_THAT(edges, testing::IsSupersetOf<GraphShape::Edge>({{0, 1}, {0, 2}, {2, 3}, {1, 4}}));
  EXPECT_THAT(edges, testing::Not(testing::Contains(GraphShape::Edge{1, 2})));
  EXPECT_THAT(edges, testing::Not(testing::Contains(GraphShape::Edge{3, 4})));
  for (int replay = 0; replay < 3; ++replay) {
    rank().graphs().replay({"pass"});
    expect_seen({0, 1, 2, 3, 4});
  }
}

TEST_P(LayerOffloadTest, MutationMakesANewRegionAndNoGraphReadsTheOld) {
  rank().graphs().capture({"pass"}, rank().stream(), pass());
  rank().graphs().replay({"pass"});
  const Buffer old = offload().on_host(3).at("weight").buffer;
  change(3, 33);
  expect_seen({0, 1, 2, 3, 4});
  EXPECT_FALSE(is_page_locked(old.data()));
  EXPECT_TRUE(is_page_locked(arena_of(3)));
  EXPECT_THAT([&] { rank().graphs().replay({"pass"}); },
              fails_saying(ErrorCode::Misuse, "capture it again", "[stale-pointer]"));
  rank().graphs().capture({"pass"}, rank().stream(), pass());
  rank().graphs().replay({"pass"});
  expect_seen({0, 1, 2, 33, 4});
}

TEST_P(LayerOffloadTest, MutationThatIsDroppedOrOvertakenChangesNothing) {
  const LayerOffload::Mutation late = offload().mutate(1);
  upload_all(rank(), offload().mutate(0).tensors.at("weight").buffer, Bytes(64));
  change(1, 11);
  EXPECT_THAT([&] { offload().commit(late); }, fails_with(ErrorCode::Misuse, "has been changed"));
  rank().run({"pass"}, pass());
  expect_seen({0, 11, 2, 3, 4});
}

TEST_P(LayerOffloadTest, DetachingStraightAfterAPrefetchLeavesEverythingOnTheDevice) {
  change(2, 22);
  const Buffer arena = offload().on_host(2).at("weight").buffer;
  {
    Recorder recorder(rank());
    offload().prefetch(recorder, 2);
  }
  const std::vector<Tensors> layers = offload().detach();
  EXPECT_FALSE(is_page_locked(arena.data()));
  EXPECT_EQ(offload().layers(), 0);
  EXPECT_EQ(rank().memory_use().current.weights, kLayers * kWeightBytes);
  ASSERT_EQ(layers.size(), kLayers);
  for (int layer = 0; layer < kLayers; ++layer) {
    const Buffer weight = layers[layer].at("weight").buffer;
    EXPECT_EQ(weight.kind(), MemoryKind::Device);
    EXPECT_TRUE(bytes_in(rank(), weight) == random_bytes(kWeightBytes, layer == 2 ? 22 : layer));
    EXPECT_EQ(bytes_in(rank(), layers[layer].at("counter").buffer), random_bytes(4, 100 + layer));
  }
}

TEST_P(LayerOffloadTest, PassThatThrowsLeavesNoCopyRunningIntoTheNextReplay) {
  rank().graphs().capture({"pass"}, rank().stream(), pass());
  {
    Recorder recorder(rank());
    const auto fail_at_2 = [](int layer) { layer < 2 ? void() : throw std::range_error("stop"); };
    EXPECT_THROW(offload().run(recorder, fail_at_2), std::range_error);
  }
  rank().graphs().replay({"pass"});
  expect_seen({0, 1, 2, 3, 4});
}

TEST_P(LayerOffloadTest, CallersGraphMustGoBeforeAMutation) {
  const Step step = pass();
  const StreamView stream = rank().stream();
  driver_->begin_capture(stream, CaptureContext(rank()));
  adopt(rank(), stream, step);
  const GraphView graph = driver_->end_capture(stream);
  driver_->launch_graph(stream, graph);
  expect_seen({0, 1, 2, 3, 4});
  EXPECT_THAT([&] { change(0, 9); }, fails_with(ErrorCode::Misuse, "drop that graph first"));
  driver_->destroy_graph(graph);
  change(0, 9);
  rank().run({"pass"}, step);
  expect_seen({9, 1, 2, 3, 4});
}

}  // namespace
}  // namespace draftgraph::test
