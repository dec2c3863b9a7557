// What only real NCCL, real IPC and a real stream can show.
#include <cuda_runtime_api.h>

#include <csignal>
#include <cstring>
#include <semaphore>

#include "cuda/nccl_library.hpp"
#include "doctor/checked_sums.hpp"
#include "runtime/processes/two_processes.hpp"
#include "support/stalled_draft.hpp"

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;
using on_cuda::NcclLibrary;

class RealNccl : public TwoProcesses {
 protected:
  static std::string shared_id(const Membership& launcher) {
    return launcher.all_gather(launcher.rank == 0 ? make_nccl_id() : "").front();
  }

  // A blocking one, as most servers have.
  static ncclComm_t servers_communicator(const Membership& launcher) {
    ncclUniqueId id{};
    std::memcpy(&id, shared_id(launcher).data(), sizeof(id));
    ncclComm_t communicator = nullptr;
    EXPECT_EQ(cudaSetDevice(launcher.device), cudaSuccess);
    EXPECT_EQ(NcclLibrary::get().init_rank(&communicator, 2, id, launcher.rank, nullptr),
              ncclSuccess);
    return communicator;
  }

  static void expect_sums(RankGroup& group) {
    group.run([](Rank& rank) {
      const doctor::CheckedSums sums(rank);
      rank.graphs().capture_together({}, sums.step());
      for (int i = 0; i < 20; ++i) rank.graphs().replay({});
      sums.expect_runs(20);
    });
  }
};
DRAFTGRAPH_TEST_ON(RealNccl, Backend::OneGpu, Backend::TwoGpu);

TEST_P(RealNccl, GroupFormsFromAUniqueId) {
  in_both([&](const Membership& launcher) {
    expect_sums(
        *join(membership_from_nccl_id(shared_id(launcher), launcher.rank, 2, launcher.device),
              {Transport::Nccl}));
  });
}

TEST_P(RealNccl, LentCommunicatorIsUsedAndHandedBack) {
  in_both([&](const Membership& launcher) {
    ncclComm_t communicator = servers_communicator(launcher);
    const LentNccl lent{communicator, [] { ADD_FAILURE() << "nothing failed"; }};
    expect_sums(*join(membership_from_nccl(lent), {.transport = Transport::Nccl, .lent = {lent}}));
    EXPECT_EQ(NcclLibrary::get().destroy(communicator), ncclSuccess);
  });
}

TEST_P(RealNccl, LentCommunicatorSurvivesAFailedStart) {
  in_both([&](const Membership& launcher) {
    ncclComm_t communicator = servers_communicator(launcher);
    const LentNccl lent{communicator, [] { ADD_FAILURE() << "no collective was stuck"; }};
    join(launcher, {.lent = {launcher.rank == 0 ? lent : LentNccl{}}})->run([](Rank& rank) {
      EXPECT_THAT(once([&] { rank.connect(); }), fails_with(ErrorCode::InvalidInput, "rank 1"));
    });
    expect_sums(*join(launcher, {.transport = Transport::Nccl, .lent = {lent}}));
  });
}

TEST_P(RealNccl, LenderIsAskedToAbortWhenAPeerIsKilled) {
  in_both(
      [&](const Membership& launcher) {
        ncclComm_t communicator = servers_communicator(launcher);
        const auto aborts = std::make_shared<std::atomic<int>>();
        const auto abort = [=] {
          ++*aborts;
          NcclLibrary::get().abort(communicator);
        };
        const auto group =
            join(launcher, {.transport = Transport::Nccl, .lent = {{communicator, abort}}});
        CapturedDraft draft(group->rank(launcher.rank));
        if (launcher.rank == 1) raise(SIGKILL);
        draft.replay();
        EXPECT_EQ(draft.fault(), DraftFault::Stalled);
        EXPECT_EQ(*aborts, 1);
      },
      Ending::SecondIsKilled);
}

TEST_P(RealNccl, StallPastTheGraceEndsTheKernelsAndCannotBeReset) {
  in_both([&](const Membership& launcher) {
    const auto group = join(launcher, {Transport::Nccl}, {.device = 1s, .nccl_grace = 1s});
    CapturedDraft draft(group->rank(launcher.rank));
    if (launcher.rank == 1) {
      raise(SIGSTOP);
    } else {
      draft.replay();
      EXPECT_EQ(draft.fault(), DraftFault::Stalled);
      EXPECT_THAT([&] { draft.drafter().check_status(); }, blames(1));
    }
    EXPECT_THAT(once([&] { draft.drafter().reset(); }),
                fails_with(ErrorCode::PeerFailure, "was aborted"));
  });
}

TEST_P(RealNccl, SliceCrossesByIpcButVirtualMemoryIsRefusedOnBoth) {
  in_both([&](const Membership& launcher) {
    join(launcher, {})->run([](Rank& rank) {
      const Buffer mine = rank.allocate_copy(std::vector{0, 10 + rank.index()});
      const std::vector<Buffer> all = rank.share(mine.slice(sizeof(int), sizeof(int)));
      EXPECT_EQ(value_of(rank, all[1 - rank.index()]), 11 - rank.index());

      // A pool's memory is mapped, as that of PyTorch's expandable segments is.
      void* pooled = nullptr;
      auto* stream = static_cast<cudaStream_t>(rank.stream().handle);
      ASSERT_EQ(cudaSetDevice(rank.device()), cudaSuccess);
      ASSERT_EQ(cudaMallocAsync(&pooled, 256, stream), cudaSuccess);
      rank.synchronize();
      const Buffer offered = rank.index() == 1 ? Buffer::borrow(pooled, 256, rank.device()) : mine;
      EXPECT_THAT(once([&] { rank.share(offered); }),
                  fails_saying(ErrorCode::Unavailable, "rank 1", "IPC", "[peer-mapping]"));
    });
  });
}

using RealStall = BackendTest;
DRAFTGRAPH_TEST_ON(RealStall, Backend::OneGpu, Backend::TwoGpu);

// The stream is released only after run() has returned, so no rank's thread may wait for it.
TEST_P(RealStall, ThreadWhoseStreamIsStuckDoesNotHoldTheErrorBack) {
  const auto group = make_group(2, {.device = 1s});
  std::array<std::unique_ptr<CapturedDraft>, 2> drafts;
  group->run([&](Rank& rank) {
    drafts.at(rank.index()) = std::make_unique<CapturedDraft>(group->rank(rank.index()));
  });
  const auto draft = [&](Rank& rank) {
    drafts.at(rank.index())->replay();
    rank.synchronize();
    rank.check_status();
  };
  std::binary_semaphore released(0);
  const auto hold = [](void* gate) { static_cast<std::binary_semaphore*>(gate)->acquire(); };
  ASSERT_EQ(cudaLaunchHostFunc(static_cast<cudaStream_t>(group->rank(1)->stream().handle), hold,
                               &released),
            cudaSuccess);
  EXPECT_THAT(once([&] { group->run(draft); }), blames(1));
  released.release();
  group->run([](Rank& rank) { rank.reset(); });
  EXPECT_NO_THROW(group->run(draft));
}

}  // namespace
}  // namespace draftgraph::test
