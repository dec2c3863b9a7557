// The faults of docs/rules.md that take two ranks.
#include "doctor/checked_sums.hpp"
#include "draftgraph/audit.hpp"
#include "draftgraph/capture_context.hpp"
#include "support/nice_mock.hpp"
#include "support/scoped_setting.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using doctor::CheckedSums;
using testing::_;

class TwoRankFault : public BackendTest {
 protected:
  // Both ranks are refused alike with nothing launched, and can then run, capture and replay.
  template <typename... Texts>
  void expect_refused_on_both(const std::function<void(Rank&, const Step&)>& fault, ErrorCode code,
                              const Texts&... texts) {
    std::array<std::string, 2> messages;
    make_group(2, {}, {transport_})->run([&](Rank& rank) {
      const CheckedSums sums(rank);
      for (const char* name : {"a", "b"}) rank.graphs().capture_together({name}, sums.step());
      const auto refusal = once([&] { fault(rank, sums.step()); });
      EXPECT_THAT(refusal, fails_saying(code, texts...));
      try {
        refusal();
      } catch (const Error& error) {
        messages.at(rank.index()) = error.what();
      }
      rank.run({"a"}, sums.step());
      rank.graphs().capture_together({"c"}, sums.step());
      for (const char* name : {"a", "c"}) rank.graphs().replay({name});
      sums.expect_runs(3);
    });
    EXPECT_EQ(messages[0], messages[1]);
  }

  static Step twice(const Step& step) {
    return [step](Recorder& recorder) {
      step(recorder);
      step(recorder);
    };
  }

  Transport transport_ = Transport::Peer;
};
DRAFTGRAPH_TEST_EVERYWHERE(TwoRankFault);

// These need a device for each rank.
using TwoDeviceFault = TwoRankFault;
DRAFTGRAPH_TEST_ON(TwoDeviceFault, Backend::CpuModel, Backend::TwoGpu);

TEST_P(TwoRankFault, RankMismatchOfGraphs) {
  expect_refused_on_both(
      [](Rank& rank, const Step&) { rank.graphs().replay({rank.index() == 0 ? "a" : "b"}); },
      ErrorCode::Misuse, "rank 0 is about to replay 'a'", "rank 1 is about to replay 'b'",
      "[rank-mismatch]");
}

TEST_P(TwoRankFault, RankMismatchOfAnEagerRun) {
  expect_refused_on_both(
      [](Rank& rank, const Step& step) {
        rank.index() == 0 ? rank.graphs().replay({"a"}) : rank.run({"a"}, step);
      },
      ErrorCode::Misuse, "rank 0 is about to replay 'a'", "rank 1 is about to run 'a' eagerly");
}

TEST_P(TwoRankFault, RankMismatchOfCounts) {
  const auto uneven = [](Rank& rank, const Step& step) {
    return rank.index() == 0 ? step : twice(step);
  };
  const auto expect_counts_named = [&](const std::function<void(Rank&, const Step&)>& fault) {
    expect_refused_on_both(fault, ErrorCode::Misuse, "1 exchange of 8192 bytes",
                           "2 exchanges of 16384 bytes", "[rank-mismatch]");
  };
  expect_counts_named([&](Rank& rank, const Step& step) { rank.run({}, uneven(rank, step)); });
  expect_counts_named([&](Rank& rank, const Step& step) {
    rank.graphs().capture_together({}, uneven(rank, step));
  });
  expect_counts_named([&](Rank& rank, const Step& step) {
    rank.graphs().capture({}, rank.stream(), uneven(rank, step));
    rank.graphs().replay({});
  });
}

TEST_P(TwoRankFault, RankMismatchOfAGraphThatOneRankLacks) {
  expect_refused_on_both(
      [](Rank& rank, const Step&) { rank.graphs().replay({rank.index() == 0 ? "a" : "none"}); },
      ErrorCode::Misuse, "rank 1: no graph of 'none'", "[bucket-shape]");
}

TEST_P(TwoRankFault, RankMismatchOfAGraphWithNoExchange) {
  expect_refused_on_both(
      [](Rank& rank, const Step& step) {
        GraphCache cache(rank);
        cache.capture({}, rank.stream(), rank.index() == 0 ? step : [](Recorder&) {});
        cache.replay({});
      },
      ErrorCode::Misuse, "1 exchange", "no exchange", "[rank-mismatch]");
  expect_refused_on_both(
      [](Rank& rank, const Step& step) {
        GraphCache cache(rank);
        if (rank.index() == 0) cache.capture({}, rank.stream(), step);
        cache.replay({});
      },
      ErrorCode::Misuse, "rank 1: no graph");
}

TEST_P(TwoDeviceFault, RankMismatchOfGraphsFromDifferentCaptures) {
  const ScopedSetting lets_one_rank_capture("NCCL_GRAPH_REGISTER", "0");
  transport_ = Transport::Nccl;
  expect_refused_on_both(
      [](Rank& rank, const Step& step) {
        if (rank.index() == 0) rank.graphs().capture({"b"}, rank.stream(), step);
        rank.graphs().replay({"b"});
      },
      ErrorCode::Misuse, "from its own capture 1", "[rank-mismatch]");
}

TEST_P(TwoDeviceFault, CaptureThatFailsBeforeOneRanksCollectiveLeavesNcclUsable) {
  const ScopedSetting does_not_wait_for_it("NCCL_GRAPH_REGISTER", "0");
  transport_ = Transport::Nccl;
  expect_refused_on_both(
      [](Rank& rank, const Step& step) {
        rank.graphs().capture_together({}, [&](Recorder& recorder) {
          if (rank.index() == 1) rank.synchronize();
          step(recorder);
        });
      },
      ErrorCode::Misuse, "[unsafe-call]");
}

TEST_P(TwoDeviceFault, StepThatOneRankCannotFinishIsRefusedBeforeNcclWaitsForIt) {
  transport_ = Transport::Nccl;
  expect_refused_on_both(
      [](Rank& rank, const Step& step) {
        rank.graphs().capture_together({}, rank.index() == 0 ? step : [](Recorder&) {});
      },
      ErrorCode::Misuse, "over NCCL", "[rank-mismatch]");
}

TEST_P(TwoDeviceFault, CollectiveOrderOfOneOnAFork) {
  transport_ = Transport::Nccl;
  expect_refused_on_both(
      [](Rank& rank, const Step& step) {
        const Stream side(rank.driver(), rank.device());
        rank.run({}, [&](Recorder&) {
          Recorder fork(rank, side.view());
          step(fork);
        });
      },
      ErrorCode::Misuse, "'nccl_all_reduce'", "[collective-order]");
}

TEST_P(TwoRankFault, CaptureBoundaryInOneRanksEagerStepLaunchesNothing) {
  expect_refused_on_both(
      [](Rank& rank, const Step& step) {
        const Event event(rank.driver(), rank.device());
        rank.graphs().capture_together({}, [&](Recorder& recorder) { recorder.record(event); });
        rank.run({}, [&](Recorder& recorder) {
          if (rank.index() == 0) recorder.record(event);
          recorder.wait(event);
          step(recorder);
        });
      },
      ErrorCode::Misuse, "rank 1", "[capture-boundary]");
}

TEST_P(TwoDeviceFault, StepThatOneRankDropsAfterAgreeingIsNeverPairedWithTheNext) {
  for (const Transport transport : {Transport::Peer, Transport::Nccl}) {
    make_group(2, {.device = std::chrono::seconds(2)}, {transport})->run([&](Rank& rank) {
      const CheckedSums sums(rank);
      int calls = 0;
      const Step drops = [&](Recorder& recorder) {
        if (rank.index() == 1 && ++calls == 2) throw std::range_error("a bug");
        sums.record(recorder);
      };
      if (rank.index() == 0) {
        rank.run({}, drops);
      } else {
        EXPECT_THROW(rank.run({}, drops), std::range_error);
        EXPECT_THAT([&] { rank.run({}, sums.step()); }, blames(1));
      }
      if (transport == Transport::Nccl) {
        EXPECT_THAT(once([&] { rank.reset(); }), fails_with(ErrorCode::PeerFailure, "aborted"));
        return;
      }
      rank.reset();
      rank.run({}, sums.step());
      rank.synchronize();
      EXPECT_NO_THROW(rank.agree("to end"));
    });
  }
  expect_findings(testing::Each(finding("deadlock")));
}

TEST_P(TwoDeviceFault, CollectiveOrderOfCrossedGraphs) {
  transport_ = Transport::Nccl;
  expect_refused_on_both(
      [](Rank& rank, const Step&) {
        rank.graphs().replay({rank.index() == 0 ? "a" : "b"});
        rank.graphs().replay({rank.index() == 0 ? "b" : "a"});
      },
      ErrorCode::Misuse, "[collective-order]");
}

TEST_P(TwoRankFault, FailureInOneRanksCaptureIsEveryRanks) {
  const auto failing = [](const std::function<void(Rank&)>& fail_here) {
    return [fail_here](Rank& rank, const Step& step) {
      rank.graphs().capture_together({"a"}, [&](Recorder& recorder) {
        step(recorder);
        if (rank.index() == 1) fail_here(rank);
      });
    };
  };
  expect_refused_on_both(failing([](Rank& rank) { rank.synchronize(); }), ErrorCode::Misuse,
                         "rank 1", "[unsafe-call]");
  expect_refused_on_both(failing([](Rank&) { throw std::range_error("a bug"); }),
                         ErrorCode::PeerFailure, "rank 1 failed: a bug");
  expect_refused_on_both(failing([](Rank&) { throw std::bad_alloc(); }), ErrorCode::OutOfMemory,
                         "rank 1");
}

TEST_P(TwoRankFault, RefusalLateInAnEagerStepLaunchesNothing) {
  expect_refused_on_both(
      [](Rank& rank, const Step& step) {
        rank.run({}, [&](Recorder& recorder) {
          step(recorder);
          if (rank.index() == 1) recorder.launch("cold", {}, [](StreamView) {});
          step(recorder);
        });
      },
      ErrorCode::Misuse, "rank 1: 'cold'", "[unprimed]");
}

TEST_P(TwoRankFault, AuditOfAStepWithExchangesLeavesNoTrace) {
  make_group(2)->run([](Rank& rank) {
    const CheckedSums sums(rank);
    rank.run({}, sums.step());
    audit_replay(rank, twice(sums.step()), [] {});
    rank.run({}, sums.step());
    sums.expect_runs(2);
  });
}

TEST_P(TwoDeviceFault, PeerMappingOfABufferThatWasNeverShared) {
  const auto group = make_group(2);
  const Buffer theirs = group->rank(1)->allocate(4);
  driver_->clear();
  EXPECT_THAT(
      [&] {
        Recorder(*group->rank(0))
            .launch({.name = "push", .accesses = {{theirs, AccessMode::Exchange}}});
      },
      fails_saying(ErrorCode::Misuse, "rank 0: 'push'", "has not mapped", "[peer-mapping]"));
  EXPECT_THAT(driver_->calls(), testing::IsEmpty());
}

TEST_P(TwoDeviceFault, PeerMappingThatFailsOnOneRankFailsOnBoth) {
  const auto driver = nice_mock(driver_);
  ON_CALL(*driver, map_peer(devices_for(2)[1], _))
      .WillByDefault(testing::Throw(Error(ErrorCode::Device, "no peer access")));
  RankGroup(driver, devices_for(2)).run([](Rank& rank) {
    EXPECT_THAT(once([&] { rank.share(rank.allocate(4)); }),
                fails_saying(ErrorCode::Unavailable, "rank 1: no peer access", "[peer-mapping]"));
  });
}

}  // namespace
}  // namespace draftgraph::test
