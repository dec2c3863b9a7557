// The rules about a finished graph and the memory that it uses.
#pragma once

#include "rules/finding.hpp"

namespace draftgraph::rules {

struct MemoryRecord {
  std::string name;
  bool registered = false;  // host memory that the program lent to CUDA
  const CallSite* made_at = nullptr;
  const CallSite* freed_at = nullptr;
};

// `replayed_at` is null for eager work. Without a `problem`, the memory is simply gone.
Finding stale_pointer(std::string_view op, const CallSite* issued_at, const CallSite* replayed_at,
                      const MemoryRecord& memory, std::string_view problem = {});

// Judged at the replay, since PyTorch makes an empty capture just to keep a memory pool alive.
Finding empty_graph(const CallSite* replayed_at, const CallSite* capture_begun_at);

// `shortage` says what was asked of which device.
Finding graph_budget(const CallSite* site, std::string_view shortage, int instantiated_graphs);

}  // namespace draftgraph::rules
