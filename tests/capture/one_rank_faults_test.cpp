// The faults of docs/rules.md that one rank can commit, through a user's own launches.
#include <thread>

#include "draftgraph/audit.hpp"
#include "draftgraph/capture_context.hpp"
#include "rules/rules.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class OneRankFault : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    rank_ = make_group(1)->rank(0);
    side_ = std::make_unique<Stream>(driver_, rank_->device());
    source_ = word(*rank_, 7);
    target_ = word(*rank_, 0);
    copy_ = copying("copy", target_, source_);
    rank_->prime(copy_);
    rank_->prime(copy_, side());
  }

  StreamView side() const { return side_->view(); }
  void capture(const Step& step) { rank_->graphs().capture({}, rank_->stream(), step); }
  void replay() { rank_->graphs().replay({}); }
  int target() { return value_of(*rank_, target_); }

  // Nothing ran, and both streams still work, eagerly and captured.
  template <typename... Texts>
  void expect_refused(const std::function<void()>& fault, const Texts&... texts) {
    EXPECT_THAT(once(fault), fails_saying(ErrorCode::Misuse, "rank 0", texts...));
    EXPECT_FALSE(CaptureContext::active());
    driver_->synchronize(side());
    EXPECT_EQ(target(), 0);
    for (const StreamView stream : {rank_->stream(), side()}) {
      Recorder eager(*rank_, stream);
      copy_(eager);
      driver_->synchronize(stream);
      EXPECT_EQ(target(), 7);
      upload_all(*rank_, target_, std::vector{0});
      rank_->graphs().capture({}, stream, copy_);
      replay();
      EXPECT_EQ(target(), 7);
      upload_all(*rank_, target_, std::vector{0});
    }
  }
  template <typename... Texts>
  void expect_capture_refused(const Step& fault, const Texts&... texts) {
    expect_refused([&] { capture(fault); }, texts...);
  }

  std::shared_ptr<Rank> rank_;
  std::unique_ptr<Stream> side_;
  Buffer source_;
  Buffer target_;
  Step copy_;
};
DRAFTGRAPH_TEST_EVERYWHERE(OneRankFault);

// The CPU model never calls a launch's GPU code.
using OpaqueCodeFault = OneRankFault;
DRAFTGRAPH_TEST_ON(OpaqueCodeFault, Backend::OneGpu, Backend::TwoGpu);

using ModelledFault = OneRankFault;
DRAFTGRAPH_TEST_ON(ModelledFault, Backend::CpuModel);

TEST_P(OneRankFault, EscapedWorkIsRefusedAtThatLaunch) {
  int made = 0;
  expect_capture_refused(
      [&](Recorder& recorder) {
        Recorder elsewhere(*rank_, side());
        for (Recorder* each : {&recorder, &elsewhere, &recorder}) {
          copy_(*each);
          ++made;
        }
      },
      "'copy'", rules::name_of(side()), "[escaped-work]");
  EXPECT_EQ(made, 1);
}

TEST_P(OneRankFault, EscapedWorkInAnotherCapture) {
  driver_->begin_capture(side(), CaptureContext(*rank_));
  const auto fault = once([&] {
    capture([&](Recorder&) {
      Recorder elsewhere(*rank_, side());
      copy_(elsewhere);
    });
  });
  driver_->discard_capture(side());
  expect_refused(fault, "in another capture", "[escaped-work]");
}

TEST_P(OpaqueCodeFault, EscapedWorkOfCodeThatIgnoresItsStream) {
  const Buffer spare = word(*rank_, 0);
  const Step step = [&](Recorder& recorder) {
    recorder.launch("library", {{spare, AccessMode::Write}},
                    [&](StreamView) { driver_->zero(side(), spare.data(), spare.size()); });
  };
  rank_->prime(step);
  expect_capture_refused(step, "'library'", "put nothing on that stream", "[escaped-work]");
}

TEST_P(OpaqueCodeFault, UnsafeCallInsideOpaqueCodeNamesTheOp) {
  const Step step = [&](Recorder& recorder) {
    recorder.launch("library", {}, [&](StreamView stream) { driver_->synchronize(stream); });
  };
  rank_->prime(step);
  expect_capture_refused(step, "'library'", "invalidated the capture", "[unsafe-call]");
}

TEST_P(OneRankFault, UnsafeCallBelowTheRulesIsFoundAtTheNextLaunch) {
  expect_capture_refused(
      [&](Recorder& recorder) {
        EXPECT_THROW(driver_->synchronize(recorder.stream()), Error);
        copy_(recorder);
      },
      "'copy'", "[unsafe-call]");
  expect_findings(ElementsAre(finding("unsafe-call")));
}

TEST_P(OneRankFault, UnsafeCallFromADestructorWaitsForTheEnd) {
  Graph graph = CaptureContext(*rank_).capture(rank_->stream(), [] {});
  auto held = std::make_unique<std::tuple<Buffer, Stream, Event, Graph>>(
      word(*rank_, 0), Stream(driver_, rank_->device()), Event(driver_, rank_->device()),
      std::move(graph));
  driver_->clear();
  capture([&](Recorder& recorder) {
    held.reset();
    copy_(recorder);
  });
  replay();
  EXPECT_EQ(target(), 7);
  EXPECT_EQ(driver_->calls(CallKind::Free).size(), 1);
}

TEST_P(OneRankFault, CaptureBoundaryOfAForkThatIsNeverJoined) {
  const Event forked(driver_, rank_->device(), "forked");
  const Event joined(driver_, rank_->device(), "joined");
  const auto step = [&](int joins_after) {
    return [&, joins_after](Recorder& recorder) {
      Recorder fork(*rank_, side());
      recorder.record(forked);
      fork.wait(forked);
      for (int launches = 1; launches <= 2; ++launches) {
        copy_(fork);
        if (launches != joins_after) continue;
        fork.record(joined);
        recorder.wait(joined);
      }
    };
  };
  for (const int too_early : {0, 1}) {
    expect_capture_refused(step(too_early), rules::name_of(side()), "event 'forked'",
                           "never joined after 'copy'", "[capture-boundary]");
  }
  capture(step(2));
  replay();
  EXPECT_EQ(target(), 7);
}

TEST_P(OneRankFault, CaptureBoundaryOfAnEagerEvent) {
  const Event eager(driver_, rank_->device(), "eager");
  Recorder(*rank_, side()).record(eager);
  expect_capture_refused([&](Recorder& recorder) { recorder.wait(eager); }, "event 'eager'",
                         rules::name_of(rank_->stream()), "[capture-boundary]");
}

TEST_P(OneRankFault, CaptureBoundaryOfAnEventFromAFinishedCapture) {
  const Event captured(driver_, rank_->device(), "captured");
  capture([&](Recorder& recorder) { recorder.record(captured); });
  expect_refused([&] { Recorder(*rank_, side()).wait(captured); }, "event 'captured'",
                 rules::name_of(side()), "[capture-boundary]");
  expect_capture_refused([&](Recorder& recorder) { recorder.wait(captured); }, "another capture");
  Recorder(*rank_).record(captured);
  EXPECT_NO_THROW(Recorder(*rank_, side()).wait(captured));
}

TEST_P(OneRankFault, ForeignThreadMayAllocateAndPoll) {
  const Event event(driver_, rank_->device());
  Recorder(*rank_, side()).record(event);
  capture([&](Recorder& recorder) {
    std::jthread([&] {
      EXPECT_NO_THROW(Buffer::allocate(driver_, rank_->device(), 1 << 20));
      EXPECT_NO_THROW(driver_->has_completed(event.view()));
    }).join();
    copy_(recorder);
  });
  replay();
  EXPECT_EQ(target(), 7);
}

TEST_P(OneRankFault, UnprimedUserLaunch) {
  expect_capture_refused(
      [&](Recorder& recorder) { recorder.launch("gemm", {}, [](StreamView) {}); }, "'gemm'",
      rules::name_of(rank_->stream()), "[unprimed]");
}

TEST_P(OneRankFault, UnprimedOnTheCapturesStream) {
  const Step step = copying("warmed elsewhere", target_, source_);
  rank_->prime(step, side());
  expect_capture_refused(step, "primed only on another stream", "[unprimed]");
}

TEST_P(OneRankFault, UnprimedCommunicator) {
  expect_capture_refused([&](Recorder&) { rank_->connect(); }, "NCCL", "[unprimed]");
}

TEST_P(OneRankFault, PrimingRunsOpaqueCodeAndLeavesNoTrace) {
  driver_->clear();
  rank_->prime([&](Recorder& recorder) {
    Recorder fork(*rank_, side());
    copy_(recorder);
    copy_(fork);
  });
  EXPECT_THAT(driver_->calls(CallKind::Launch), testing::SizeIs(2));
  EXPECT_EQ(target(), 0);

  const Step waits = [&](Recorder& recorder) {
    recorder.launch("peers", {{target_, AccessMode::Exchange}}, [](StreamView) {});
  };
  expect_refused([&] { rank_->prime(waits); }, "gpu.prime", "[unprimed]");
}

TEST_P(OneRankFault, StalePointerOfARegrownWorkspaceIsKeptAlive) {
  const auto through_scratch = [&](std::size_t bytes) {
    return [&, bytes](Recorder& recorder) {
      const Buffer middle = recorder.scratch(bytes).slice(0, sizeof(int));
      copying("copy", middle, source_)(recorder);
      copying("copy", target_, middle)(recorder);
    };
  };
  rank_->prime(through_scratch(4));
  capture(through_scratch(4));
  driver_->clear();
  rank_->prime(through_scratch(8 << 20));
  EXPECT_THAT(driver_->calls(CallKind::Free), IsEmpty());
  replay();
  EXPECT_EQ(target(), 7);
}

TEST_P(OneRankFault, StalePointerOfAReleasedHostSourceIsRefused) {
  auto host = std::make_shared<Buffer>(rank_->allocate(sizeof(int), MemoryKind::Pinned));
  const Step upload =
      copying("upload", target_,
              Buffer::borrow_while(host, host->data(), sizeof(int), 0, MemoryKind::Pinned));
  rank_->prime(upload);
  capture(upload);
  host.reset();
  expect_refused([&] { replay(); }, "'upload'", "[stale-pointer]");
  expect_capture_refused(upload, "'upload'", "[stale-pointer]");
}

TEST_P(OneRankFault, StalePointerOfAnOwnerOutlastsAQueuedReplay) {
  const Buffer host = rank_->allocate(sizeof(int), MemoryKind::Pinned);
  *host.data<int>() = 7;
  const auto reuse = [](void* memory) { *static_cast<int*>(memory) = -1; };
  capture(copying(
      "copy", target_,
      Buffer::borrow(host.data(), sizeof(int), 0, {host.data<void>(), reuse}, MemoryKind::Pinned)));
  replay();
  rank_->graphs().clear();
  EXPECT_EQ(*host.data<int>(), -1);
  EXPECT_EQ(target(), 7);
}

TEST_P(OneRankFault, PoolAliasCannotBeLaidOut) {
  Recorder lasting(*rank_, side());
  Buffer output;
  const Step first = [&](Recorder& recorder) {
    output = recorder.scratch(sizeof(int));
    copying("copy", output, source_)(recorder);
  };
  rank_->prime(first);
  rank_->graphs().capture({"first"}, rank_->stream(), first);
  const Buffer before_a_replay = lasting.scratch(sizeof(int));
  rank_->graphs().replay({"first"});
  EXPECT_THAT([&] { copying("copy", target_, before_a_replay)(lasting); },
              fails_with(ErrorCode::Misuse, "[pool-alias]"));
  rank_->prime([](Recorder& recorder) { recorder.scratch(sizeof(int)); });
  expect_capture_refused(copying("copy", target_, output.slice(0, sizeof(int))), "'copy'",
                         "[pool-alias]");
  expect_refused([&] { rank_->download(std::span(target_.data(), 1), output); }, "[pool-alias]");
}

TEST_P(OneRankFault, GraphsThatShareThePoolReplayInAnyOrder) {
  const std::array outputs{word(*rank_, 0), word(*rank_, 0)};
  for (const int graph : {0, 1}) {
    const Buffer input = word(*rank_, 10 + graph);
    const Step step = [&](Recorder& recorder) {
      const Buffer middle = recorder.scratch(sizeof(int));
      copying("copy", middle, input)(recorder);
      copying("copy", outputs[graph], middle)(recorder);
    };
    rank_->prime(step);
    rank_->graphs().capture({"step", {graph}}, rank_->stream(), step);
  }
  for (const int graph : {1, 0, 1}) rank_->graphs().replay({"step", {graph}});
  EXPECT_EQ(value_of(*rank_, outputs[0]), 10);
  EXPECT_EQ(value_of(*rank_, outputs[1]), 11);
}

TEST_P(OneRankFault, FrozenValueIsFoundByTheAudit) {
  const Buffer table = rank_->allocate_copy(std::vector{100, 101});
  const Buffer on_device = word(*rank_, 100);
  const Buffer first = word(*rank_, 0);
  std::size_t position = 0;
  const auto step = [&](bool by_value) {
    return [&, by_value](Recorder& recorder) {
      copying("before", first, source_)(recorder);
      const Buffer entry = by_value ? table.slice(position * sizeof(int), sizeof(int)) : on_device;
      copying("look_up", target_, entry)(recorder);
      copying("after", first, target_)(recorder);
    };
  };
  const auto advance = [&] {
    position = 1;
    upload_all(*rank_, on_device, std::vector{101});
  };
  rank_->prime(step(true));
  expect_refused([&] { audit_replay(*rank_, step(true), advance); }, "launch 2, 'look_up'",
                 "[frozen-value]");
  position = 0;
  EXPECT_NO_THROW(audit_replay(*rank_, step(false), advance));
  EXPECT_EQ(value_of(*rank_, first), 0);
}

TEST_P(OneRankFault, FrozenBranchIsFoundByTheAudit) {
  bool twice = false;
  const Step step = [&](Recorder& recorder) {
    copy_(recorder);
    if (twice) copy_(recorder);
  };
  expect_refused([&] { audit_replay(*rank_, step, [&] { twice = true; }); }, "launch 2, 'copy'",
                 "only one of", "[frozen-value]");
}

TEST_P(OneRankFault, BucketShapeIsTheWholeShape) {
  rank_->graphs().capture({"round", {192, 1}}, rank_->stream(), copy_);
  const GraphKey same_rows{"round", {32, 6}};
  expect_refused([&] { rank_->graphs().replay(same_rows); }, "32 x 6", "[bucket-shape]");
}

TEST_P(OneRankFault, GraphBudgetIsCheckedBeforeTheCaptureBegins) {
  GraphCache cache(*rank_);
  cache.set_budget(2 * cache.cost(copy_));
  for (const int batch : {1, 2, 2}) cache.capture({"step", {batch}}, rank_->stream(), copy_);
  driver_->clear();
  const auto third = once([&] { cache.capture({"step", {3}}, rank_->stream(), copy_); });
  EXPECT_THAT(driver_->calls(), IsEmpty());
  expect_refused(third, "'step' at 3", "[graph-budget]");
  EXPECT_EQ(cache.stats().bytes, 2 * cache.cost(copy_));
}

TEST_P(ModelledFault, GraphBudgetCoversWhatTheGraphTakes) {
  const Step many = [&](Recorder& recorder) {
    for (int i = 0; i < 100; ++i) copy_(recorder);
  };
  const std::size_t before = driver_->available_memory(0);
  capture(many);
  EXPECT_THAT(rank_->graphs().cost(many), testing::Ge(before - driver_->available_memory(0)));
}

TEST_P(ModelledFault, StreamRaceNamesBothOpsAndTheBytes) {
  const Step rewrite = copying("rewrite", source_, word(*rank_, 8));
  rank_->prime(rewrite, side());
  capture(copy_);
  replay();
  Recorder unordered(*rank_, side());
  rewrite(unordered);
  driver_->synchronize(side());
  rank_->synchronize();
  expect_findings(ElementsAre(testing::AllOf(finding("stream-race", "'rewrite'"),
                                             finding("stream-race", "'copy'"),
                                             finding("stream-race", "bytes 0"))));
}

TEST_P(OneRankFault, PeerMappingOfATableWithAGap) {
  const std::vector<Buffer> table{target_, Buffer()};
  expect_capture_refused(
      [&](Recorder& recorder) {
        Launch launch{.name = "push"};
        for (const Buffer& entry : table) launch.declare(entry, AccessMode::Exchange);
        recorder.launch(launch);
      },
      "'push'", "[peer-mapping]");
}

}  // namespace
}  // namespace draftgraph::test
