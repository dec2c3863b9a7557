#include <thread>

#include "kernels/parity.hpp"

namespace draftgraph::test {
namespace {

using namespace std::chrono_literals;

using Exchange = BackendTest;
DRAFTGRAPH_TEST_EVERYWHERE(Exchange);

TEST_P(Exchange, AllReduceAddsInRankOrderOnEveryReplay) {
  constexpr int kRows = 9;
  constexpr int kColumns = 300;
  for (const int world_size : {2, 3}) {
    make_group(world_size)->run([&](Rank& rank) {
      const kernels::Workspace workspace(rank, kRows, kColumns);
      const auto share = [&](int index) { return random_floats(kRows * kColumns, 0, 1, index); };
      const Matrix values = upload_matrix(rank, DType::F32, kColumns, share(rank.index()));
      const Step sum = [&](Recorder& recorder) {
        kernels::all_reduce(recorder, workspace, values);
      };
      rank.prime(sum);
      rank.graphs().capture({}, rank.stream(), sum);
      rank.barrier();
      constexpr int kReplays = 50;
      for (int i = 0; i < kReplays; ++i) rank.graphs().replay({});
      rank.synchronize();
      rank.barrier();

      std::vector<float> expected = share(0);
      for (int peer = 1; peer < world_size; ++peer)
        std::ranges::transform(expected, share(peer), expected.begin(), std::plus());
      for (int i = 1; i < kReplays; ++i) {
        for (float& value : expected)
          value = world_size == 2 ? value + value : value + value + value;
      }
      EXPECT_EQ(download_matrix(rank, values), expected);
      rank.check_status();
    });
  }
}

using SharedCard = BackendTest;
DRAFTGRAPH_TEST_ON(SharedCard, Backend::CpuModel, Backend::OneGpu);

TEST_P(SharedCard, LateRankFindsRoomBesideItsWaitingPeers) {
  constexpr int kRows = 512;
  constexpr int kDepth = 16;
  const Shape shape{.dtype = DType::F16, .hidden = 384};
  for (const int world_size : {2, 4, 8}) {
    RankGroup(driver_, std::vector<int>(world_size)).run([&](Rank& rank) {
      Rig rig(rank, shape, kRows);
      const auto ones = [&](int rows) {
        return upload_matrix(rank, shape.dtype, kDepth,
                             std::vector<float>(static_cast<std::size_t>(rows) * kDepth, 1));
      };
      const kernels::Activations input{ones(kRows)};
      const kernels::Product product{"down", input, ones(shape.hidden)};
      const kernels::ResidualUpdate update{false, {rig.gains(shape.hidden)}};
      kernels::ResidualStream stream{
          Matrix::allocate(rank, DType::F32, kRows, shape.hidden),
          {Matrix::allocate(rank, shape.dtype, kRows, shape.hidden),
           Matrix::allocate(rank, DType::F32, kRows, shape.hidden / kernels::kTileColumns)}};
      run_step(rank, [&](Recorder& recorder) {
        if (rank.index() == 0) std::this_thread::sleep_for(200ms);
        kernels::run_pipeline(recorder, rig.workspace, [&](kernels::Pipeline& pipeline) {
          kernels::project_residual(pipeline, product, update, stream);
        });
      });
      rank.check_status();
      EXPECT_THAT(download_matrix(rank, stream.sums), testing::Each(kDepth * world_size));
    });
  }
  // The CPU model has no SMs to run out of, so it can only check that cuBLASLt was left out.
  for (const Call& call : driver_->calls()) EXPECT_NE(call.name, "down.blas");
}

TEST_P(Exchange, AbsentPeerIsNamedAndNothingHangs) {
  make_group(2, {.device = 1s})->run([&](Rank& rank) {
    const kernels::Workspace workspace(rank, 1, 1);
    const Matrix values = Matrix::allocate(rank, DType::F32, 1, 8);
    rank.prime([&](Recorder& recorder) { kernels::all_reduce(recorder, workspace, values); });
    rank.barrier();
    if (rank.index() == 0) {
      Recorder recorder(rank);
      // Only the first of these may take the deadline, or the test runs out of time.
      for (int i = 0; i < 500; ++i) kernels::all_reduce(recorder, workspace, values);
      rank.synchronize();
      EXPECT_THAT([&] { rank.check_status(); },
                  fails_with(ErrorCode::Timeout, "on the device for rank 1"));
    }
    rank.barrier();
  });
  expect_findings(testing::ElementsAre(finding("deadlock", "in 'all_reduce', waits for signal")));
}

// Its second sum is made from zeros, and its peer would otherwise take that for a good one.
TEST_P(Exchange, RankThatHasGivenUpSendsNothingMore) {
  make_group(2, {.device = 1s})->run([&](Rank& rank) {
    const kernels::Workspace workspace(rank, 1, 1);
    const Matrix values = Matrix::allocate(rank, DType::F32, 1, 8);
    rank.prime([&](Recorder& recorder) { kernels::all_reduce(recorder, workspace, values); });
    for (const int whose_turn : {0, 1}) {
      rank.barrier();
      if (rank.index() != whose_turn) continue;
      Recorder recorder(rank);
      for (int i = 0; i < 2; ++i) kernels::all_reduce(recorder, workspace, values);
      rank.synchronize();
      EXPECT_THAT([&] { rank.check_status(); }, fails_with(ErrorCode::Timeout, "not valid"));
    }
    rank.barrier();
  });
  expect_findings(testing::Each(finding("deadlock")));
}

}  // namespace
}  // namespace draftgraph::test
