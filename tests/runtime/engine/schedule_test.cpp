// The engine under hostile schedules, and with one wait taken out.
#include <cstdlib>

#include "core/sequence.hpp"
#include "draftgraph/testing.hpp"
#include "support/models.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::test {
namespace {

using testing::Contains;
using testing::IsEmpty;

class EngineSchedule : public testing::TestWithParam<int> {
 protected:
  static std::shared_ptr<RankGroup> group_on(const std::shared_ptr<Driver>& driver) {
    std::vector<int> devices{0, 1, 2, 3};
    devices.resize(GetParam());
    return std::make_shared<RankGroup>(driver, devices);
  }

  std::shared_ptr<Checkpoint> target_ = bundled_target();
  std::shared_ptr<Checkpoint> drafter_ = bundled_drafter();
};
INSTANTIATE_TEST_SUITE_P(Ranks, EngineSchedule, testing::Values(2, 4));

TEST_P(EngineSchedule, EverySeedGivesTheSameTokensAndNoFinding) {
  const char* setting = std::getenv("DRAFTGRAPH_SCHEDULES");
  const std::uint64_t seeds = setting != nullptr ? std::stoull(setting) : 8;
  const std::vector<std::int32_t> prompt = reference_prompts().front().prompt;
  const std::vector<Request> requests{{prompt, 12, {}, true},
                                      {{5, 6, 7}, 8, {0.9F, 40, 0.9F, 1}, true}};
  std::vector<Generation> first;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    const auto driver = make_cpu_driver({.devices = 4, .seed = seed});
    std::vector<Generation> found;
    {
      Engine engine(group_on(driver), *target_, drafter_.get(),
                    {.dtype = DType::F32, .max_batch = 2, .max_context = 64});
      found = generate(engine, requests);
    }
    if (seed == 0) first = found;
    for (std::size_t i = 0; i < requests.size(); ++i)
      EXPECT_EQ(found[i].tokens, first[i].tokens) << "seed " << seed;
    EXPECT_THAT(driver->take_findings(), IsEmpty()) << "seed " << seed;
  }
  EXPECT_THAT(first.at(0).tokens,
              testing::ElementsAreArray(reference_prompts().front().output.data(), 12));
}

// Passes launches on, but for one of a rank's waits for its peers.
class WaitRemover {
 public:
  WaitRemover(std::shared_ptr<Driver> model, int rank) : model_(std::move(model)), rank_(rank) {}

  void launch(StreamView stream, Launch launch) {
    if (stream.device == rank_) {
      std::erase_if(launch.cpu, [&](const CpuStep& step) {
        const Wait* wait = std::get_if<Wait>(&step);
        const bool for_a_peer = wait != nullptr && std::cmp_not_equal(wait->failure, rank_ + 1);
        return for_a_peer && seen++ == removed;
      });
    }
    model_->launch(stream, launch);
  }

  int removed = -1;
  int seen = 0;

 private:
  std::shared_ptr<Driver> model_;
  int rank_;
};

// These are all the waits between streams that the engine has: it orders nothing with events.
TEST_P(EngineSchedule, RemovingAnyOnePeerWaitIsCaught) {
  const auto target = toy_target(4);
  const auto drafter = toy_drafter(4);
  const auto run_without = [&](int rank, int wait, int* waits) {
    const auto model = make_cpu_driver({.devices = 4, .seed = static_cast<std::uint64_t>(wait)});
    const auto driver = nice_mock(model);
    WaitRemover remover(model, rank);
    remover.removed = wait;
    ON_CALL(*driver, launch).WillByDefault(testing::Invoke(&remover, &WaitRemover::launch));
    EXPECT_CALL(*driver, wait_event).Times(0);
    try {
      // With one graph of each kind, so that every wait is run.
      Engine engine(group_on(driver), *target, drafter.get(),
                    {.max_batch = 1, .max_context = 8, .prefill_tokens = 8});
      generate(engine, {{{1, 2}, 2, {1}, true}});
    } catch (const Error&) {
      if (wait < 0) throw;  // otherwise the engine may notice too
    }
    if (waits != nullptr) *waits = remover.seen;
    return model->take_findings();
  };

  int waits = 0;
  EXPECT_THAT(run_without(0, -1, &waits), IsEmpty());
  EXPECT_GT(waits, 20);
  const bool thorough = std::getenv("DRAFTGRAPH_SCHEDULES") != nullptr;
  for (int rank = 0; rank < GetParam(); ++rank) {
    for (int wait = thorough ? 0 : rank; wait < waits; wait += thorough ? 1 : GetParam()) {
      EXPECT_THAT(run_without(rank, wait, nullptr), Contains(finding("stream-race")))
          << "wait " << wait << " of rank " << rank;
    }
  }
}

// As a server would: one stream prepares a batch and reads its drafts, and another drafts.
TEST(EmbeddedDrafter, RemovingEitherEventWaitIsCaught) {
  for (const int removed : {-1, 0, 1}) {
    const auto driver = make_cpu_driver(1);
    const RankGroup group(driver, {0});
    Rank& rank = *group.rank(0);
    Drafter drafter(group.rank(0), *toy_drafter(), {});
    drafter.add(rank.stream(), 0, 8);
    const Buffer sequences = rank.allocate(sizeof(Sequence));
    const Buffer staged = rank.allocate(2 * sizeof(Sequence), MemoryKind::Pinned);
    const Step draft = [&](Recorder& recorder) { drafter.draft(recorder, as_batch(sequences, 1)); };
    rank.prime(draft);
    drafter.capture({}, draft);

    const Stream server(driver, 0);
    const Event event(driver, 0);
    const auto order = [&](int wait, StreamView before, StreamView after) {
      driver->record_event(before, event.view());
      if (wait != removed) driver->wait_event(after, event.view());
    };
    driver->copy(server.view(), sequences.data(), staged.data(), sizeof(Sequence));
    order(0, server.view(), rank.stream());
    drafter.replay({});
    order(1, rank.stream(), server.view());
    driver->copy(server.view(), staged.data() + sizeof(Sequence),
                 drafter.outputs().tokens.buffer.data(), 4);
    driver->synchronize(server.view());
    rank.synchronize();
    if (removed < 0) {
      EXPECT_THAT(driver->take_findings(), IsEmpty());
    } else {
      EXPECT_THAT(driver->take_findings(), Contains(finding("stream-race"))) << removed;
    }
  }
}

}  // namespace
}  // namespace draftgraph::test
