#pragma once

#include "core/sequence.hpp"
#include "draftgraph/capture_context.hpp"
#include "support/models.hpp"
#include "support/words.hpp"

namespace draftgraph::test {

// A drafter's graph, which is replayed with no agreement on the host, as a server's own would be.
class CapturedDraft {
 public:
  explicit CapturedDraft(const std::shared_ptr<Rank>& rank)
      : rank_(*rank),
        drafter_(rank, *toy_drafter(), {.slots = 1, .max_context = 16}),
        sequences_(rank->allocate_copy(std::vector{Sequence{0, 0, 1, 0, {1}}})),
        graph_(capture()) {
    rank_.barrier();
  }

  Drafter& drafter() { return drafter_; }
  void replay() const { graph_.replay(rank_.stream()); }
  std::vector<float> tokens() { return download_matrix(rank_, drafter_.outputs().tokens); }

  // As a server would, it waits on the stream itself, which returns only once no kernel spins.
  DraftFault fault() {
    rank_.driver()->synchronize(rank_.stream());
    DraftFault fault = DraftFault::None;
    rank_.driver()->copy(rank_.stream(), &fault, drafter_.outputs().faults.buffer.data(),
                         sizeof(fault));
    rank_.driver()->synchronize(rank_.stream());
    return fault;
  }

 private:
  Graph capture() {
    drafter_.add(rank_.stream(), 0, 16);
    const Step draft = [&](Recorder& recorder) {
      drafter_.draft(recorder, as_batch(sequences_, 1));
    };
    rank_.prime(draft);
    return CaptureContext(rank_).capture(rank_.stream(), [&] {
      Recorder recorder(rank_);
      draft(recorder);
    });
  }

  Rank& rank_;
  Drafter drafter_;
  Buffer sequences_;
  Graph graph_;
};

// Collective, for two ranks. Rank 1 calls `stall`, which must outlast the device's deadline.
inline void expect_recovery_from_a_stalled_draft(const std::shared_ptr<Rank>& rank,
                                                 const std::function<void()>& stall) {
  CapturedDraft draft(rank);
  draft.replay();
  const std::vector<float> expected = draft.tokens();
  rank->barrier();

  if (rank->index() == 1) stall();
  draft.replay();
  if (rank->index() == 0) {
    EXPECT_THAT(once([&] {
                  rank->synchronize();
                  draft.drafter().check_status();
                }),
                blames(1));
    EXPECT_EQ(draft.fault(), DraftFault::Stalled);
  } else if (draft.fault() == DraftFault::None) {
    EXPECT_EQ(draft.tokens(), expected);
    // It has noticed nothing, so it learns from the peer that wants to reset.
    EXPECT_THAT(once([&] { rank->agree("to go on"); }), blames(1));
  }

  draft.drafter().reset();
  draft.replay();
  EXPECT_EQ(draft.fault(), DraftFault::None);
  EXPECT_EQ(draft.tokens(), expected);
  rank->agree("to end");
}

}  // namespace draftgraph::test
