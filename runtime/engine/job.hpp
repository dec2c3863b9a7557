// What the host gives the ranks to run, and what comes back.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "core/sequence.hpp"
#include "draftgraph/engine.hpp"

namespace draftgraph {

// The host plans one job while the one before it runs.
inline constexpr int kMostUnreadJobs = 2;

// A request's place in a round.
struct BatchEntry {
  std::int32_t slot = kPaddingSlot;
  std::int32_t end = 0;  // the position at which it is done, which the device may see first

  bool operator==(const BatchEntry&) const = default;
};

struct Chunk {
  Span span;
  std::span<const std::int32_t> context;  // up to the span's end; valid until the next plan
  bool draws = false;                     // the request's first token, after the span's last
};

// The device's next work: a round, chunks of prompts, or both in one pass.
struct Job {
  std::vector<BatchEntry> entries;
  std::vector<Chunk> chunks;
  // That the round verifies. With no chunks this includes padding, and may be 0 for every draft.
  int rows = 0;

  int draws() const { return static_cast<int>(std::ranges::count(chunks, true, &Chunk::draws)); }
  int prompt_rows() const {
    int count = 0;
    for (const Chunk& chunk : chunks) count += chunk.span.count;
    return count;
  }
};

// What the device reports for one entry, or for a chunk that draws.
struct Outcome {
  std::optional<Round> round;
  std::int32_t token = 0;  // the one after the accepted drafts
  Finish failure = Finish::NotYet;
};

struct JobResult {
  std::vector<Outcome> outcomes;  // the entries' first
  DeviceTimes ms;
  int rows = 0;  // that the target ran on, padding included
  int prompt_rows = 0;
  int graphs = 0;
};

}  // namespace draftgraph
