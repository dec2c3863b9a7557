// What an engine has done since it started, for a server to export.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "draftgraph/block_manager.hpp"
#include "draftgraph/graph_cache.hpp"
#include "draftgraph/memory_use.hpp"

namespace draftgraph {

// By the device's own clock. Their sum over an interval is how long it was busy.
struct DeviceTimes {
  double prefill = 0;  // passes with prompts, and all but the drafting of the rounds in them
  double draft = 0;
  double verify = 0;
  double accept = 0;
  double insert = 0;
};

struct HostTimes {
  double plan = 0;  // scheduling and enqueuing
  double wait = 0;  // for the device and the other ranks
};

// Times, graphs and memory are those of this process's first rank.
struct EngineStats {
  int waiting = 0;  // now, preempted requests included
  int running = 0;
  std::uint64_t finished = 0;  // cancelled requests included
  std::uint64_t cancelled = 0;
  std::uint64_t preemptions = 0;
  std::uint64_t prefill_tokens = 0;  // that ran, again after a preemption too
  std::uint64_t cached_tokens = 0;   // of prompts, which did not have to
  std::uint64_t output_tokens = 0;
  std::uint64_t rounds = 0;
  // For each position of a draft: how often the target ran on it, and how often it was kept.
  std::vector<std::uint64_t> verified;
  std::vector<std::uint64_t> accepted;
  DeviceTimes device_ms;
  HostTimes host_ms;
  GraphStats graphs;  // whose rows are the target's, in rounds and prompts
  MemoryUse memory;
  // Tokens for each request and round: the drafts that were kept, and one more. 1 before any round.
  double accepted_length = 1;
  // While nearly all drafts are rejected, one says so and names the likely causes.
  std::vector<std::string> warnings;
};

}  // namespace draftgraph
