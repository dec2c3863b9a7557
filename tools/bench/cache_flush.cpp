#include "bench/cache_flush.hpp"

#include "core/portable.hpp"

namespace draftgraph::bench {

CacheFlush::CacheFlush(Rank& rank)
    : rank_(rank),
      bytes_(rank.device_info().is_virtual ? 16 : std::size_t{512} << 20),
      launch_{.name = "flush_cache"} {
  [[maybe_unused]] void* zeros = launch_.writes(rank.allocate(bytes_));
  if constexpr (kernels::kHasCuda) launch_.gpu = read_all_on_gpu(rank, zeros, bytes_);
}

void CacheFlush::enqueue() const { rank_.driver()->launch(rank_.stream(), launch_); }

}  // namespace draftgraph::bench
