#include "core/sequence.hpp"
#include "draftgraph/testing.hpp"
#include "support/matrices.hpp"
#include "support/models.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using testing::ElementsAre;

constexpr int kSlots = 2;
constexpr int kRows = 20;

// A drafter driven as a server would drive it, on random taps.
class Server {
 public:
  explicit Server(const std::shared_ptr<Rank>& rank,
                  DraftDistribution distribution = DraftDistribution::Dense)
      : drafter(rank, *bundled_drafter(),
                {.slots = kSlots, .max_context = 64, .distribution = distribution}),
        taps(random_matrix(*rank, DType::BF16, kSlots * kRows, 3 * 192, 1, 0)),
        spans_(rank->allocate(kSlots * sizeof(Span))),
        sequences_(rank->allocate(kSlots * sizeof(Sequence))) {
    for (int slot = 0; slot < kSlots; ++slot) drafter.add(rank->stream(), slot, 64);
  }

  void plan(const std::vector<Span>& spans, std::uint64_t seed, int anchor = 42) {
    std::vector<Sequence> sequences;
    sequences.reserve(spans.size());
    for (const Span& span : spans)
      sequences.push_back(
          {span.slot, span.start + span.count, anchor, 0, {.temperature = 1, .seed = seed}});
    upload_all(drafter.rank(), spans_, spans);
    upload_all(drafter.rank(), sequences_, sequences);
  }

  Step step() {
    return [this](Recorder& recorder) {
      drafter.insert(recorder, taps, as_tap_rows(spans_, kSlots));
      drafter.draft(recorder, as_batch(sequences_, kSlots));
    };
  }

  // Every output for the first `batch` sequences.
  std::vector<std::vector<float>> outputs(int batch) {
    const DraftOutputs& out = drafter.outputs();
    const int rows = batch * drafter.spec().drafts;
    std::vector<std::vector<float>> all;
    for (const Matrix& matrix :
         {out.tokens.slice_rows(0, batch), out.confidences.slice_rows(0, batch),
          out.probabilities.slice_rows(0, rows), out.top_ids.slice_rows(0, rows)}) {
      all.push_back(download_matrix(drafter.rank(), matrix));
    }
    return all;
  }

  // Runs a step, and returns each sequence's fault.
  std::vector<DraftFault> faults(const std::vector<Span>& spans, int anchor = 42) {
    plan(spans, 1, anchor);
    run_step(drafter.rank(), step());
    std::vector<DraftFault> found;
    for (const float fault : download_matrix(drafter.rank(), drafter.outputs().faults)) {
      found.push_back(static_cast<DraftFault>(fault));
    }
    return found;
  }

  Drafter drafter;
  Matrix taps;

 private:
  Buffer spans_;
  Buffer sequences_;
};

class DrafterTest : public BackendTest {
 protected:
  void expect_replay_equals_eager(int world_size) {
    for (const auto distribution : {DraftDistribution::Dense, DraftDistribution::Top32}) {
      const auto group = make_group(world_size);
      group->run([&](Rank& rank) {
        Server server(group->rank(rank.index()), distribution);
        rank.prime(server.step());
        server.drafter.capture({}, server.step());
        // The graph was captured before any of these values existed, so none can be frozen in it.
        std::vector<std::vector<float>> earlier;
        for (const int count : {kRows, 3}) {
          server.plan({{1, 0, count}, {0, 0, 7}}, count);
          rank.barrier();
          server.drafter.replay({});
          const auto replayed = server.outputs(kSlots);
          run_step(rank, server.step());
          EXPECT_TRUE(replayed == server.outputs(kSlots));
          EXPECT_FALSE(replayed == earlier);
          earlier = replayed;
        }
        server.drafter.check_status();
        rank.barrier();
      });
    }
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(DrafterTest);

TEST_P(DrafterTest, ReplayEqualsEagerBitForBit) { expect_replay_equals_eager(1); }
TEST_P(DrafterTest, ReplayEqualsEagerBitForBitOnTwoRanks) { expect_replay_equals_eager(2); }

TEST_P(DrafterTest, SleepKeepsSlotsAndGraphsAndRefusesWorkOnTwoRanks) {
  const auto group = make_group(2);
  group->run([&](Rank& rank) {
    Server server(group->rank(rank.index()));
    Drafter& drafter = server.drafter;
    rank.prime(server.step());
    drafter.capture({}, server.step());
    const auto replay = [&](const std::vector<Span>& spans) {
      server.plan(spans, 1);
      rank.barrier();
      drafter.replay({});
      return server.outputs(kSlots);
    };
    replay({{0, 0, kRows}, {1, 0, 7}});
    const std::vector<Span> nothing_new{{0, kRows, 0}, {1, 7, 0}};
    const auto before = replay(nothing_new);
    const std::size_t awake = rank.device_bytes();
    drafter.sleep();
    EXPECT_LT(rank.device_bytes(), awake - (1 << 20));
    EXPECT_THAT(once([&] { drafter.replay({}); }), fails_with(ErrorCode::Misuse, "asleep"));
    EXPECT_THAT(once([&] { rank.run({}, server.step()); }),
                fails_with(ErrorCode::Misuse, "asleep"));
    drafter.wake();
    EXPECT_EQ(rank.device_bytes(), awake);
    EXPECT_TRUE(replay(nothing_new) == before);
    rank.barrier();
  });
}

TEST_P(DrafterTest, FullPoolOrUnknownSlotIsRefusedAndReleasedBlocksComeBack) {
  const auto group = make_group(1);
  const StreamView stream = group->rank(0)->stream();
  Drafter drafter(group->rank(0), *bundled_drafter(),
                  {.slots = 2, .max_context = 64, .kv_tokens = 64});
  drafter.add(stream, 0, 16);
  EXPECT_THAT([&] { drafter.add(stream, 1, 64); },
              fails_with(ErrorCode::OutOfMemory, "3 of the 4"));
  EXPECT_THAT([&] { drafter.add(stream, 2, 16); }, fails_with(ErrorCode::Misuse, "no slot 2"));
  EXPECT_TRUE(drafter.has_room(48));
  drafter.release(stream, 0);
  drafter.add(stream, 1, 64);
  EXPECT_FALSE(drafter.has_room(1));
}

TEST_P(DrafterTest, PaddingTouchesNoSlot) {
  const auto group = make_group(1);
  Server server(group->rank(0));
  const auto draft_last_slot = [&](const Span& inserted) {
    server.plan({inserted, {kPaddingSlot, 0, kRows}}, 1);
    run_step(*group->rank(0), server.step());
    return server.outputs(1);
  };
  const auto before = draft_last_slot({kSlots - 1, 0, 10});
  server.taps =
      random_matrix(*group->rank(0), DType::BF16, server.taps.rows, server.taps.columns, 1, 1);
  EXPECT_TRUE(before == draft_last_slot({kSlots - 1, 10, 0}));
}

TEST_P(DrafterTest, RowsWithNoRoomFaultTheirSequenceAloneUntilItsRelease) {
  using enum DraftFault;
  const auto group = make_group(1);
  Server server(group->rank(0));
  const StreamView stream = group->rank(0)->stream();
  const Span sound{1, 0, 8};
  const Span fits{0, 0, 9};  // with its 7 drafts, exactly
  const auto restart = [&] {
    server.drafter.release(stream, 0);
    server.drafter.add(stream, 0, 16);
  };
  for (const Span& overrun : {Span{0, 0, 17}, Span{0, 0, 10}, Span{0, -1, 4}, Span{0, -100, 4}}) {
    restart();
    EXPECT_THAT(server.faults({fits, sound}), ElementsAre(None, None));
    EXPECT_THAT(server.faults({overrun, sound}), ElementsAre(NoRoom, None));
    EXPECT_THAT(server.faults({fits, sound}), ElementsAre(NoRoom, None));
  }
  server.drafter.release(stream, 0);
  EXPECT_THAT(server.faults({fits, sound}), ElementsAre(NoRoom, None));  // not added
  EXPECT_THAT(server.faults({{kSlots, 0, 4}, sound}), ElementsAre(NoRoom, None));
  // A span that counts more rows than the taps hold for it.
  EXPECT_THAT(server.faults({{}, {1, 0, kRows + 1}}), ElementsAre(None, NoRoom));
}

TEST_P(DrafterTest, RowsFarPastTheContextFaultTheirSequenceAlone) {
  using enum DraftFault;
  const auto group = make_group(1);
  Server server(group->rank(0));
  const Span sound{1, 0, 8};
  EXPECT_THAT(server.faults({{0, 2'000'000'000, 1}, sound}), ElementsAre(NoContext, None));
  EXPECT_THAT(server.faults({{0, 0, 9}, sound}), ElementsAre(None, None));
}

TEST_P(DrafterTest, AnchorOutsideTheVocabularyIsAFaultOnTwoRanks) {
  using enum DraftFault;
  const auto group = make_group(2);
  group->run([&](Rank& rank) {
    Server server(group->rank(rank.index()));
    const int vocabulary = server.drafter.spec().vocabulary;
    EXPECT_THAT(server.faults({{0, 0, 8}, {}}, -1), ElementsAre(Anchor, None));
    EXPECT_THAT(server.faults({{0, 0, 8}, {}}, vocabulary), ElementsAre(Anchor, None));
    EXPECT_THAT(server.faults({{0, 0, 8}, {}}, vocabulary - 1), ElementsAre(None, None));
    rank.barrier();
  });
}

TEST_P(DrafterTest, BadCallsAreRefusedByName) {
  const auto group = make_group(1);
  Server server(group->rank(0));
  Drafter& drafter = server.drafter;
  Recorder recorder(drafter.rank());
  const StreamView stream = drafter.rank().stream();
  const Buffer records = drafter.rank().allocate(3 * sizeof(Sequence));
  EXPECT_THAT(
      [&] { drafter.insert(recorder, server.taps.slice_columns(0, 8), as_tap_rows(records, 1)); },
      fails_with(ErrorCode::InvalidInput, "taps has shape [40, 8], but should have [any, 576]"));
  EXPECT_THAT([&] { drafter.draft(recorder, as_batch(records, kSlots + 1)); },
              fails_with(ErrorCode::InvalidInput, "the batch"));
  EXPECT_THAT([&] { drafter.add(stream, 0, 8); }, fails_with(ErrorCode::Misuse, "in use"));
  drafter.release(stream, 0);
  EXPECT_THAT([&] { drafter.add(stream, 0, 65); },
              fails_with(ErrorCode::InvalidInput, "1 to 64 positions"));
  EXPECT_TRUE(drafter.has_room(64));
  const auto other = make_group(1);
  Recorder foreign(*other->rank(0));
  EXPECT_THAT([&] { drafter.draft(foreign, {}); }, fails_with(ErrorCode::Misuse, "rank ownership"));
}

}  // namespace
}  // namespace draftgraph::test
