#include "bench/pause.hpp"

#include "core/portable.hpp"

namespace draftgraph::bench {

void enqueue_pause(Rank& rank, [[maybe_unused]] double ms) {
  Launch launch{.name = "pause"};
  if constexpr (kernels::kHasCuda)
    launch.gpu = pause_on_gpu(rank, static_cast<std::uint64_t>(ms * 1e6));
  rank.driver()->launch(rank.stream(), launch);
}

}  // namespace draftgraph::bench
