#include "draftgraph/offload_policy.hpp"

#include "draftgraph/internal/fail.hpp"
#include "memory/offload_flags.hpp"

namespace draftgraph {
namespace {

std::string list_flags(const OffloadFlags& flags) {
  std::string names;
  for (const auto& [name, member] : kOffloadFlags) {
    if (flags.*member) names += concat(names.empty() ? "" : ", ", name);
  }
  return names.empty() ? "nothing" : names;
}

// Returns what it turned off, as clauses.
std::string settle_conflicts(MemorySettings& settings) {
  if (!settings.offload.layerwise_offload) return {};
  std::string changes;
  if (settings.offload.target_offload) changes += "; the target is streamed, so it is not parked";
  if (settings.fuse_layers) changes += "; streamed layers are not fused";
  settings.offload.target_offload = settings.fuse_layers = false;
  return changes;
}

std::string name_device(Driver& driver, int device) {
  try {
    return concat("device ", device, " (", driver.device_info(device).name, ")");
  } catch (...) {
    return concat("device ", device);
  }
}

}  // namespace

OffloadPolicy OffloadPolicy::for_serving(const MemorySettings& asked) {
  return OffloadPolicy(asked);
}

OffloadPolicy OffloadPolicy::for_offline_work(const MemorySettings& asked) {
  MemorySettings settled = asked;
  settle_conflicts(settled);
  return OffloadPolicy(settled);
}

bool OffloadPolicy::classify(Driver& driver, int device) {
  if (!asked_.unified_memory && !probes_.contains(device)) {
    try {
      probes_[device] = driver.is_integrated(device);
    } catch (...) {
      probes_[device] = std::nullopt;
    }
  }
  const bool is_unified =
      (asked_.unified_memory ? asked_.unified_memory : probes_[device]).value_or(false);
  if (is_unified) settings_.offload = {};
  return is_unified;
}

std::string OffloadPolicy::finalize(Driver& driver, int device) {
  settings_ = asked_;
  const bool is_unified = classify(driver, device);
  const std::string conflicts = settle_conflicts(settings_);
  const char* finding = is_unified ? " shares the host's memory" : " has memory of its own";
  if (asked_.unified_memory) {
    finding = is_unified ? " is set to count as sharing the host's memory"
                         : " is set to count as having memory of its own";
  } else if (!probes_[device]) {
    finding = " could not be probed, and counts as having memory of its own";
  }
  const bool has_cleared = is_unified && asked_.offload != OffloadFlags{};
  return concat(
      "offloads ", list_flags(settings_.offload), ": ", name_device(driver, device), finding,
      has_cleared ? concat(", so offloading ", list_flags(asked_.offload), " would free none") : "",
      conflicts);
}

}  // namespace draftgraph
