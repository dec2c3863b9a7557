// How a Workspace chooses between pushes and NCCL. Every fact that it goes by is one that the ranks
// have agreed on.
#include <algorithm>

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "exchange/call_check.hpp"
#include "exchange/trial.hpp"
#include "exchange/workspace.hpp"

namespace draftgraph::kernels {
namespace {

// Why `start` found its transport unusable, or nothing if it worked.
std::string obstacle_to(const std::function<void()>& start) {
  try {
    start();
    return {};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Unavailable) throw;
    return error.what();
  }
}

}  // namespace

void Workspace::choose_transport(int rows, int columns) {
  const TransportOptions& options = transport_options(rank_);
  const auto start_nccl = [&] { nccl_ = &rank_.connect(); };
  if (options.transport == Transport::Nccl) {
    start_nccl();
    transport_ = "NCCL";
    return;
  }
  if (options.transport == Transport::Peer) {
    start_pushes(rows, columns);
    transport_ = "peer pushes";
    return;
  }
  const std::string no_nccl = obstacle_to(start_nccl);
  const std::string no_pushes = obstacle_to([&] { start_pushes(rows, columns); });
  if (!no_nccl.empty() && !no_pushes.empty()) {
    fail(ErrorCode::Unavailable, "the ranks cannot exchange data. Pushes: ", no_pushes,
         ". NCCL: ", no_nccl);
  }
  if (!no_pushes.empty()) {
    exchange_.disconnect();
    transport_ = concat("NCCL (no pushes: ", no_pushes, ")");
  } else if (!no_nccl.empty()) {
    transport_ = concat("peer pushes (no NCCL: ", no_nccl, ")");
  } else {
    transport_ = concat("peer pushes, and NCCL for sums over ", largest_push_, " bytes");
  }
}

void Workspace::start_pushes(int rows, int columns) {
  largest_push_ = transport_options(rank_).largest_push / (rank_.world_size() - 1);
  std::size_t pushed_rows = rows;
  if (nccl_ != nullptr)
    pushed_rows = std::min(pushed_rows, largest_push_ / sizeof(float) / columns);
  push_channels_ = std::max({rows, static_cast<int>(pushed_rows) * ceil_div(columns, kChannelWords),
                             +CallBallot::kRows, rank_.world_size()});
  exchange_.connect(push_channels_);
  verify_peers();
}

void Workspace::verify_peers() {
  std::vector<Vote> received(rank_.world_size());
  const Buffer on_device = rank_.allocate_copy(received);
  const Step trial = [&](Recorder& recorder) {
    launch_vote(recorder, *this, "trial_exchange", [&](Launch& launch) {
      return TrialBallot{rank_.index(), rank_.world_size(), launch.writes<Vote>(on_device)};
    });
  };
  rank_.prime(trial);
  rank_.run({"a trial exchange"}, trial);
  if (!rank_.device_info().holds_data) return;
  rank_.download(std::as_writable_bytes(std::span(received)), on_device);
  bool is_intact = true;
  for (int peer = 0; peer < rank_.world_size(); ++peer)
    is_intact &= received[peer] == TrialBallot::pattern(peer);
  const std::string fault = obstacle_to([&] {
    rank_.together("to judge a trial exchange", [&] {
      if (is_intact) return;
      fail(ErrorCode::Unavailable, "writes from its peers to device ", rank_.device(),
           " arrive corrupted or not at all, so peer access does not work on this machine");
    });
  });
  if (fault.empty()) return;
  rank_.reset();
  stop_sharing(rank_, fault);
  fail(ErrorCode::Unavailable, fault, "; use NCCL [peer-mapping]");
}

const Communicator* Workspace::nccl_for_summaries() const noexcept {
  return exchange_.has_peers() ? nullptr : nccl_;
}

const Communicator* Workspace::nccl_for_sum(int rows, int columns) const noexcept {
  const bool is_small = sizeof(float) * rows * columns <= largest_push_ &&
                        rows * ceil_div(columns, kChannelWords) <= push_channels_;
  return exchange_.has_peers() && is_small ? nullptr : nccl_;
}

}  // namespace draftgraph::kernels
