// A whole round on a server's own stream, and inside the server's own capture.
#include "core/sequence.hpp"
#include "draftgraph/capture_context.hpp"
#include "draftgraph/verifier.hpp"
#include "support/models.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

using testing::Each;
using testing::IsEmpty;

constexpr int kSlots = 3;

// The taps and the logits are random, in place of a target's.
class Server {
 public:
  explicit Server(const std::shared_ptr<Rank>& rank,
                  DraftDistribution distribution = DraftDistribution::Dense)
      : rank_(*rank),
        stream_(rank->driver(), rank->device()),
        drafter_(rank, *toy_drafter(),
                 {.slots = kSlots, .max_context = 64, .distribution = distribution}),
        verifier_(rank, {kToyVocabulary, drafter_.spec().drafts, kSlots}),
        rows_each_(drafter_.spec().drafts + 1),
        taps_(random_matrix(rank_, DType::BF16, kSlots * rows_each_, tap_width(), 1, 0)),
        logits_(random_matrix(rank_, DType::BF16, kSlots * rows_each_, kToyVocabulary, 1, 1)),
        requests_(rank_.allocate(kSlots * sizeof(Sequence))) {
    drafter_.prime(stream());
    verifier_.prime(stream());
    for (int slot = 0; slot < kSlots; ++slot) drafter_.add(stream(), slot);
  }

  StreamView stream() const { return stream_.view(); }
  const Verifier& verifier() const { return verifier_; }
  Drafter& drafter() { return drafter_; }

  void plan(int position, std::uint64_t seed, float temperature = 1) {
    std::vector<Sequence> requests(kSlots);
    for (int slot = 0; slot < kSlots; ++slot) {
      requests[slot] = {slot, position, 5, 0, {.temperature = temperature, .seed = seed + slot}};
    }
    upload_all(rank_, requests_, requests);
    rank_.barrier();
  }

  Batch batch(int requests = kSlots) const { return as_batch(requests_, requests); }
  void verify(Recorder& recorder, const Proposal& proposal, int requests = kSlots) {
    verifier_.verify(recorder, batch(requests), logits_.slice_rows(0, requests * rows_each_),
                     proposal);
  }

  void round(Recorder& recorder, int requests = kSlots) {
    const Batch batch = this->batch(requests);
    const int rows = requests * rows_each_;
    drafter_.draft(recorder, batch);
    verify(recorder, drafter_.outputs().proposal(), requests);
    drafter_.insert(
        recorder, taps_.slice_rows(0, rows),
        {batch.slots, batch.positions, verifier_.outputs().counts.slice_rows(0, requests)});
  }

  std::vector<std::vector<float>> results() {
    rank_.driver()->synchronize(stream());
    EXPECT_THAT(download_matrix(rank_, drafter_.outputs().faults), Each(0));
    return {download_matrix(rank_, drafter_.outputs().probabilities),
            download_matrix(rank_, verifier_.outputs().tokens)};
  }

 private:
  int tap_width() const {
    return static_cast<int>(drafter_.spec().taps.size()) * drafter_.spec().hidden_size;
  }

  Rank& rank_;
  Stream stream_;
  Drafter drafter_;
  Verifier verifier_;
  int rows_each_;
  Matrix taps_;
  Matrix logits_;
  Buffer requests_;
};

using EmbeddedRound = BackendTest;
DRAFTGRAPH_TEST_EVERYWHERE(EmbeddedRound);

TEST_P(EmbeddedRound, QAsLogitsGivesTheVerdictsOfADenseQOnTwoRanks) {
  const auto group = make_group(2);
  group->run([&](Rank& rank) {
    const auto verdicts_with = [&](DraftDistribution distribution) {
      Server server(group->rank(rank.index()), distribution);
      std::vector<std::vector<float>> verdicts;
      for (int seed = 0; seed < 40; seed += kSlots) {
        server.plan(0, seed);
        Recorder recorder(rank, server.stream());
        server.drafter().draft(recorder, server.batch());
        static_cast<void>(server.results());
        server.plan(0, seed, 0.6F);  // q is that of the draft, whatever the target's temperature
        server.verify(recorder, server.drafter().outputs().proposal());
        verdicts.push_back(server.results().back());
        EXPECT_THAT(download_matrix(rank, server.verifier().outputs().faults), Each(0));
      }
      rank.barrier();
      return verdicts;
    };
    const auto dense = verdicts_with(DraftDistribution::Dense);
    EXPECT_EQ(verdicts_with(DraftDistribution::Logits), dense);
  });
}

TEST_P(EmbeddedRound, NormalisersWithoutADenseQAreRefused) {
  const auto group = make_group(1);
  group->run([&](Rank& rank) {
    Server server(group->rank(0), DraftDistribution::Logits);
    const auto [tokens, logits, none, normalisers] = server.drafter().outputs().proposal();
    Recorder recorder(rank, server.stream());
    for (const Proposal& proposal :
         {Proposal{tokens, {}, {}, normalisers}, Proposal{{}, {}, {}, normalisers},
          Proposal{tokens, logits, tokens, normalisers}}) {
      EXPECT_THAT([&] { server.verify(recorder, proposal); },
                  testing::ThrowsMessage<Error>(testing::HasSubstr("only with a dense q")));
    }
  });
}

// A host wait or an allocation would fail the capture, so this also shows that there is none.
TEST_P(EmbeddedRound, CallersGraphEqualsEagerCallsOnTwoRanks) {
  const auto group = make_group(2);
  group->run([&](Rank& rank) {
    Server server(group->rank(rank.index()));
    driver_->begin_capture(server.stream(), CaptureContext(rank));
    adopt(rank, server.stream(), [&](Recorder& recorder) { server.round(recorder); });
    const GraphView graph = driver_->end_capture(server.stream());
    std::vector<std::vector<float>> earlier;
    for (const int position : {0, 1, 2}) {  // every round commits at least one row
      server.plan(position, position);
      driver_->launch_graph(server.stream(), graph);
      const auto replayed = server.results();
      Recorder recorder(rank, server.stream());
      server.round(recorder);
      EXPECT_TRUE(server.results() == replayed);
      EXPECT_FALSE(replayed == earlier);
      earlier = replayed;
    }
    rank.barrier();
    driver_->destroy_graph(graph);
  });
}

TEST_P(EmbeddedRound, MemoryIsFinalOncePrimed) {
  const auto group = make_group(1);
  Rank& rank = *group->rank(0);
  Server server(group->rank(0));
  server.plan(0, 0);
  const std::size_t bytes = rank.device_bytes();
  driver_->clear();
  Recorder recorder(rank, server.stream());
  for (int requests = 1; requests <= kSlots; ++requests) server.round(recorder, requests);
  server.drafter().truncate(server.stream(), 0, 0);
  server.drafter().release(server.stream(), 0);
  server.drafter().add(server.stream(), 0);
  server.drafter().capture(
      {}, [&](Recorder& captured) { server.round(captured); }, server.stream());
  driver_->synchronize(server.stream());
  EXPECT_THAT(driver_->calls(CallKind::Allocate), IsEmpty());
  EXPECT_EQ(rank.device_bytes(), bytes);
}

TEST_P(EmbeddedRound, SlotCallsCannotBeCaptured) {
  const auto group = make_group(1);
  Server server(group->rank(0));
  const Step release = [&](Recorder& recorder) { server.drafter().release(recorder.stream(), 0); };
  EXPECT_THAT([&] { server.drafter().capture({}, release); },
              fails_saying(ErrorCode::Misuse, "release takes host values", "[frozen-value]"));
}

}  // namespace
}  // namespace draftgraph::test
