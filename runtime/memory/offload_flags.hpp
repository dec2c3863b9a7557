// The one list of offload flags, for all that treats them alike.
#pragma once

#include <array>
#include <string_view>

#include "draftgraph/offload_policy.hpp"

namespace draftgraph {

struct OffloadFlag {
  std::string_view name;  // as --offload takes it
  bool OffloadFlags::* member;
};

inline constexpr std::array kOffloadFlags{
    OffloadFlag{"target", &OffloadFlags::target_offload},
    OffloadFlag{"layers", &OffloadFlags::layerwise_offload},
    OffloadFlag{"drafter", &OffloadFlags::drafter_offload},
    OffloadFlag{"embeddings", &OffloadFlags::embedding_offload},
    OffloadFlag{"kv", &OffloadFlags::kv_offload},
};
static_assert(kOffloadFlags.size() * sizeof(bool) == sizeof(OffloadFlags), "list every flag");

}  // namespace draftgraph
