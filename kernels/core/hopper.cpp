#include "core/hopper.hpp"

#include <cstdlib>
#include <string_view>

namespace draftgraph::kernels {

bool has_wgmma(const Rank& rank) {
  const DeviceInfo& device = rank.device_info();
  // The driver then ignores the machine code, and the PTX is for any card.
  static const bool kRunsPtx = [] {
    const char* forced = std::getenv("CUDA_FORCE_PTX_JIT");  // NOLINT(concurrency-mt-unsafe)
    return forced != nullptr && std::string_view(forced) == "1";
  }();
  constexpr int kSharedBytes = 227 * 1024;
  return device.compute_capability == 90 && device.shared_memory_per_block >= kSharedBytes &&
         (device.is_virtual || (DRAFTGRAPH_HAS_SM90A != 0 && !kRunsPtx));
}

}  // namespace draftgraph::kernels
