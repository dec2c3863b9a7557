#pragma once

#include "core/portable.hpp"

namespace draftgraph {

// These two are in phase_range.cu.
void push_nvtx_range(const char* name) noexcept;
void pop_nvtx_range() noexcept;

// Names what this thread does for profilers, as an NVTX range in the domain "draftgraph".
class PhaseRange {
 public:
  explicit PhaseRange([[maybe_unused]] const char* name) noexcept {
    if constexpr (kernels::kHasCuda) push_nvtx_range(name);
  }
  ~PhaseRange() {
    if constexpr (kernels::kHasCuda) pop_nvtx_range();
  }
  PhaseRange(const PhaseRange&) = delete;
  PhaseRange& operator=(const PhaseRange&) = delete;
};

template <typename Action>
decltype(auto) in_phase(const char* name, const Action& action) {
  const PhaseRange range(name);
  return action();
}

}  // namespace draftgraph
