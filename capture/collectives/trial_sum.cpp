#include "collectives/trial_sum.hpp"

#include "draftgraph/internal/fail.hpp"
#include "ranks/rank_state.hpp"
#include "scoped_value.hpp"

namespace draftgraph {
namespace {

constexpr int kFloats = 1 << 14;

// The sum of `first` to `last` times a pattern, in which a misplaced part shows too. All are exact.
std::vector<float> shares_of(int first, int last) {
  const int factor = (first + last) * (last - first + 1) / 2;
  std::vector<float> values(kFloats);
  for (int i = 0; i < kFloats; ++i) values[i] = static_cast<float>(factor * (1 + i % 251));
  return values;
}

[[noreturn]] void refuse(const Rank& rank, ErrorCode code, std::string_view outcome) {
  fail(code, "a trial sum over NCCL ", outcome, " on device ", rank.device(),
       ". Peer access between the cards is probably broken, as it is while PCIe ACS or an IOMMU is "
       "on; turn ACS off, or set NCCL_P2P_DISABLE=1");
}

void sum_and_compare(Rank& rank, const std::shared_ptr<Collectives>& end, const Buffer& values) {
  std::vector<float> sums(kFloats);
  try {
    // The rank's waits watch the communicator that it has.
    const ScopedValue watched(state_of(rank).collectives, end);
    rank.driver()->launch(rank.stream(),
                          make_launch({end, Collective::Kind::AllReduce, values, values, true}));
    rank.download(std::as_writable_bytes(std::span(sums)), values);
    rank.check_status();
  } catch (const Error& error) {
    end->abort();
    if (error.code() != ErrorCode::Timeout) throw;
    refuse(rank, ErrorCode::Timeout, "did not finish before its deadline");
  }
  if (sums != shares_of(1, rank.world_size())) refuse(rank, ErrorCode::Device, "came out wrong");
}

}  // namespace

std::optional<Error> try_a_sum(Rank& rank, const std::shared_ptr<Collectives>& end) {
  if (rank.world_size() == 1 || !rank.device_info().holds_data) return {};
  const std::string choice = "to try a sum over NCCL";
  Buffer values;
  std::optional<Error> failure = try_together(rank, choice, [&] {
    values = rank.allocate_copy(shares_of(rank.index() + 1, rank.index() + 1));
  });
  if (failure) return failure;
  failure = try_together(rank, choice, [&] { sum_and_compare(rank, end, values); });
  if (!failure) return {};
  end->abort();
  rank.reset();
  return failure;
}

}  // namespace draftgraph
