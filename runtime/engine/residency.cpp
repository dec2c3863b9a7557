#include "engine/residency.hpp"

#include <algorithm>

#include "draftgraph/internal/fail.hpp"
#include "memory/offload_flags.hpp"

namespace draftgraph {

MemorySettings decide_offload(Rank& rank, const MemorySettings& asked,
                              std::vector<std::string>& log) {
  OffloadPolicy policy = OffloadPolicy::for_serving(asked);
  const std::string reasons = policy.finalize(*rank.driver(), rank.device());
  MemorySettings settings = policy.settings();
  std::string line = concat("rank ", rank.index(), " ", reasons);
  // Ranks park together, and must find the same prefixes.
  for (const auto& [name, member] : kOffloadFlags) {
    if (member == &OffloadFlags::layerwise_offload || member == &OffloadFlags::embedding_offload) {
      continue;
    }
    bool& is_on = settings.offload.*member;
    const auto votes = rank.agree(concat("to decide on ", name, " offload"), is_on ? "on" : "");
    if (!is_on || std::ranges::none_of(votes, &std::string::empty)) continue;
    is_on = false;
    line += concat("; but not ", name, ", which takes every rank");
  }
  log = rank.agree("to log its offload", line);
  return settings;
}

void Residency::become(Wakefulness wanted) const {
  std::vector<const Sleeper*> woken;
  for (const Sleeper& part : parts_) {
    if (wanted == Wakefulness::Asleep || (wanted == Wakefulness::Idle && part.parks)) {
      part.sleep();
      continue;
    }
    const bool was_asleep = part.is_asleep();
    try {
      part.wake();
    } catch (const Error& error) {
      // Any other failure is of a peer, which would not come to the rollback.
      if (error.code() == ErrorCode::OutOfMemory || error.code() == ErrorCode::Device) {
        for (const Sleeper* earlier : woken) earlier->sleep();
      }
      throw;
    }
    if (was_asleep) woken.push_back(&part);
  }
}

}  // namespace draftgraph
