#pragma once

#include <memory>

#include "draftgraph/rank.hpp"
#include "support/exchange.hpp"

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
  // Collective. Sized for sums across ranks of up to `rows` x `columns` floats. Throws unless a
  // trial sum arrives intact, since machines advertise peer access that does not work.
  Workspace(Rank& rank, int rows, int columns);

  Rank& rank() const noexcept { return rank_; }
  const PeerExchange& exchange() const noexcept { return exchange_; }
  GridSync open_grid_sync(Launch& launch) const;
  // uint32s through which blocks hand each other partial results. Every kernel leaves them zero.
  const Buffer& handover() const noexcept { return handover_; }
  const std::shared_ptr<Blas>& blas() const noexcept { return blas_; }

 private:
  void verify_peers();

  Rank& rank_;
  PeerExchange exchange_;
  Buffer barrier_;
  Buffer handover_;
  std::shared_ptr<Blas> blas_;
};

}  // namespace draftgraph::kernels
