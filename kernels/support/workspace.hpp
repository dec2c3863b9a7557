#pragma once

#include <memory>

#include "draftgraph/rank.hpp"
#include "support/exchange.hpp"

namespace draftgraph::kernels {

class Blas;

// What one rank's ops keep from launch to launch. Ops that share one must share a stream.
class Workspace {
 public:
  static constexpr int kCounters = 1024;

  // Collective. Sized for sums across ranks of up to `rows` x `columns` floats. Throws unless a
  // trial sum arrives intact, since machines advertise peer access that does not work.
  Workspace(Rank& rank, int rows, int columns);

  Rank& rank() const noexcept { return rank_; }
  const PeerExchange& exchange() const noexcept { return exchange_; }
  // uint32s with which blocks find the last to arrive. Every kernel leaves them zero.
  const Buffer& counters() const noexcept { return counters_; }
  const std::shared_ptr<Blas>& blas() const noexcept { return blas_; }

 private:
  void verify_peers();

  Rank& rank_;
  PeerExchange exchange_;
  Buffer counters_;
  std::shared_ptr<Blas> blas_;
};

}  // namespace draftgraph::kernels
