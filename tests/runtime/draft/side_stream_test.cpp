// The library's work beside a server's on another stream. Only a real card has SMs to run out of.
#include <atomic>
#include <future>
#include <thread>

#include "cuda/pending_work.hpp"
#include "support/held_sms.hpp"
#include "support/stalled_draft.hpp"

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;

class Collective {
 public:
  Collective(Rank& rank, int sms)
      : memory_(rank.allocate(sizeof(Hold), MemoryKind::Pinned)),
        stream_(rank.driver(), rank.device()) {
    hold_sms(stream(), sms, rank.device_info().shared_memory_per_block, memory_.data<Hold>());
    while (std::atomic_ref(memory_.data<Hold>()->has_started) == 0) std::this_thread::yield();
  }
  ~Collective() { release(); }
  Collective(const Collective&) = delete;
  Collective& operator=(const Collective&) = delete;

  StreamView stream() const { return stream_.view(); }
  void release() const { std::atomic_ref(memory_.data<Hold>()->is_released) = 1; }

 private:
  Buffer memory_;
  Stream stream_;
};

class SideStream : public BackendTest {
 protected:
  bool drafts_beside_a_collective(int spare_sms) {
    const auto group = make_group(1, {}, {.spare_sms = spare_sms});
    CapturedDraft draft(group->rank(0));
    draft.replay();
    const std::vector<float> expected = draft.tokens();
    const Collective collective(*group->rank(0), 32);
    draft.replay();
    auto tokens = std::async(std::launch::async, [&] { return draft.tokens(); });
    const bool has_run = tokens.wait_for(5s) == std::future_status::ready;
    collective.release();
    EXPECT_EQ(tokens.get(), expected);
    return has_run;
  }
};
DRAFTGRAPH_TEST_ON(SideStream, Backend::OneGpu);

TEST_P(SideStream, ADraftRunsBesideACollectiveOnlyWithSpareSms) {
  EXPECT_TRUE(drafts_beside_a_collective(32));
  EXPECT_FALSE(drafts_beside_a_collective(0));
}

TEST_P(SideStream, PendingWorkIsAwaitedByItsEventAndBreaksNoCapture) {
  const auto group = make_group(1);
  Rank& rank = *group->rank(0);
  const Buffer from = word(rank, 7);
  const Buffer to = word(rank, 0);
  const Step step = copying("copy", to, from);
  rank.prime(step);
  on_cuda::PendingWork pending;
  const Collective collective(rank, 1);
  pending.mark(collective.stream());
  rank.graphs().capture({}, rank.stream(), [&](Recorder& recorder) {
    step(recorder);
    pending.mark(rank.stream());
    auto wait = std::async(std::launch::async, [&] { pending.wait(rank.device()); });
    EXPECT_EQ(wait.wait_for(300ms), std::future_status::timeout);
    collective.release();
  });
  rank.graphs().replay({});
  EXPECT_EQ(value_of(rank, to), 7);
}

}  // namespace
}  // namespace draftgraph::test
