#pragma once

#include <memory>

#include "draftgraph/rank.hpp"
#include "exchange/exchange.hpp"

namespace draftgraph::kernels {

class Blas;

// For a kernel whose blocks wait for each other. It leaves the barrier zero.
struct GridSync {
  std::uint32_t* barrier = nullptr;
  Deadline deadline;
};

// What one rank's ops keep from launch to launch. Ops that share one must share a stream.
class Workspace {
 public:
  // Collective. Sized for sums across ranks of up to `rows` x `columns` floats. It pushes only if a
  // trial arrives intact, since machines advertise peer access that does not work.
  Workspace(Rank& rank, int rows, int columns, std::size_t handover_words = 0);

  Rank& rank() const noexcept { return rank_; }
  const PeerExchange& exchange() const noexcept { return exchange_; }
  // The communicator for an exchange, or null if the exchange is pushed. Ranks get the same answer.
  const Communicator* nccl_for_summaries() const noexcept;
  const Communicator* nccl_for_sum(int rows, int columns) const noexcept;
  // In words: how it exchanges, and why not otherwise.
  const std::string& transport() const noexcept { return transport_; }

  GridSync open_grid_sync(Launch& launch) const;
  // For blocks to count their arrivals, or to find a maximum. Every kernel leaves them zero.
  static constexpr std::size_t kTallyBytes = std::size_t{64} << 10;
  const Buffer& tallies() const noexcept { return tallies_; }
  // uint32s through which blocks hand each other partial results. Every kernel leaves them zero.
  const Buffer& handover() const noexcept { return handover_; }
  // Null until the first product that needs it has made it.
  std::shared_ptr<Blas>& blas() const noexcept { return blas_; }

 private:
  void choose_transport(int rows, int columns);
  void start_pushes(int rows, int columns);
  void verify_peers();

  Rank& rank_;
  PeerExchange exchange_;
  const Communicator* nccl_ = nullptr;
  int push_channels_ = 0;
  std::size_t largest_push_ = 0;  // to one peer
  std::string transport_ = "none, with one rank";
  Buffer barrier_;
  Buffer tallies_;
  Buffer handover_;
  mutable std::shared_ptr<Blas> blas_;
};

}  // namespace draftgraph::kernels
