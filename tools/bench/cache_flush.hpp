#pragma once

#include "draftgraph/rank.hpp"

namespace draftgraph::bench {

// Empties L2 by reading a buffer several times its size. Writing one would leave the cache full of
// dirty lines, whose write-back the next kernel would pay for.
class CacheFlush {
 public:
  explicit CacheFlush(Rank& rank);
  void enqueue() const;
  std::size_t bytes() const noexcept { return bytes_; }

 private:
  Rank& rank_;
  std::size_t bytes_;
  Launch launch_;
};

// ---- Between cache_flush.cpp and cache_flush.cu. The buffer must hold zeros.
GpuCode read_all_on_gpu(const Rank& rank, void* zeros, std::size_t bytes);

}  // namespace draftgraph::bench
