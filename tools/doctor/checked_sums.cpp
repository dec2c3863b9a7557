#include "doctor/checked_sums.hpp"

#include <utility>

#include "core/for_each.hpp"
#include "doctor/churn.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "gemm/product.hpp"

namespace draftgraph::doctor {
namespace {

constexpr int kRows = 4;
constexpr int kColumns = 512;
constexpr int kCount = kRows * kColumns;

}  // namespace

CheckedSums::CheckedSums(Rank& rank)
    : rank_(rank),
      workspace_(rank, kRows, kColumns),
      values_(Matrix::allocate(rank, DType::F32, kRows, kColumns)),
      tallies_(rank.allocate(sizeof(Churn::Tally) * kCount)) {
  // A workspace for one rank connects to nothing, but NCCL can still be tried there.
  if (transport_options(rank).transport == Transport::Nccl) rank.connect();
  rank.prime(step());
}

void CheckedSums::churn(Recorder& recorder) const {
  Launch launch{.name = "churn"};
  const Churn action{launch.writes<float>(values_.buffer), launch.writes<Churn::Tally>(tallies_),
                     rank_.index(), rank_.world_size()};
  kernels::launch_for_each(recorder, launch, action, kCount);
}

void CheckedSums::record(Recorder& recorder) const {
  churn(recorder);
  if (transport_options(rank_).transport == Transport::Nccl) {
    rank_.connect().all_reduce(recorder, values_.buffer);
  } else {
    kernels::all_reduce(recorder, workspace_, values_);
  }
}

void CheckedSums::expect_runs(int runs) const {
  rank_.run({"the last sum's check"}, [&](Recorder& recorder) { churn(recorder); });
  std::vector<Churn::Tally> tallies(kCount);
  rank_.together("to judge the sums", [&] {
    rank_.download(std::as_writable_bytes(std::span(tallies)), tallies_);
    rank_.check_status();
    for (const auto& [rounds, wrong] : tallies) {
      if (std::cmp_equal(rounds, runs + 1) && wrong == 0) continue;
      fail(ErrorCode::Device, "of ", runs, " sums on device ", rank_.device(), ", ", rounds - 1,
           " ran and ", wrong, " came out wrong");
    }
  });
}

}  // namespace draftgraph::doctor
