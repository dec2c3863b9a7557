#pragma once

#include <map>
#include <optional>
#include <string>

#include "draftgraph/driver.hpp"
#include "draftgraph/export.hpp"

namespace draftgraph {

struct OffloadFlags {
  bool target_offload = false;     // the whole target is parked on the host while idle
  bool layerwise_offload = false;  // the target's layers stream from the host in every pass
  bool drafter_offload = false;    // the drafter is parked on the host while idle
  bool embedding_offload = false;  // embedding tables are read in host memory
  bool kv_offload = false;         // evicted KV blocks go to a tier on the host

  bool operator==(const OffloadFlags&) const = default;
};

struct MemorySettings {
  OffloadFlags offload;
  bool fuse_layers = true;      // kernels read ahead across layers, so all must be resident
  bool pin_host_memory = true;  // for what sleeps or is parked; what the device reads always is
  std::optional<bool> unified_memory;  // in place of asking the device

  bool operator==(const MemorySettings&) const = default;
};

// Turns the settings that were asked for into those that suit a device. Each worker has its own.
class DRAFTGRAPH_API OffloadPolicy {
 public:
  // Probes no device and settles no conflict, since the workers' devices are not known yet.
  static OffloadPolicy for_serving(const MemorySettings& asked);
  // For work with no workers, such as calibration. It settles conflicts at once.
  static OffloadPolicy for_offline_work(const MemorySettings& asked);

  // On unified memory, where offload frees nothing, clears every offload flag and returns true. A
  // device is probed once, and counts as discrete if that fails.
  bool classify(Driver& driver, int device);
  // Classifies, and then settles conflicts. Returns what it decided and why, in words.
  std::string finalize(Driver& driver, int device);
  const MemorySettings& settings() const noexcept { return settings_; }

 private:
  explicit OffloadPolicy(const MemorySettings& asked) : asked_(asked), settings_(asked) {}

  MemorySettings asked_;
  MemorySettings settings_;
  std::map<int, std::optional<bool>> probes_;  // by device; nothing if it failed
};

}  // namespace draftgraph
