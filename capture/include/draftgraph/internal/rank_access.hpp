// What the layers above, but no user, may ask of a Rank.
#pragma once

#include <memory>
#include <string>

#include "draftgraph/rank.hpp"

namespace draftgraph {

// Where a rank's kernels say that they gave up a wait: a uint32 that holds 1 + the peer that was
// late, or one of the constants, until Rank::reset().
struct WaitStatus {
  static constexpr std::uint32_t kOwnBlocksMissing = 0xffffffff;
  static constexpr std::uint32_t kCallsDiffer = 0xfffffffe;

  Buffer pinned;
  // The same, for kernels to poll. Reads of pinned memory take turns, so one from each SM would add
  // most of a millisecond to any long wait.
  Buffer on_device;
};

WaitStatus wait_status(Rank& rank);
// Device memory that Rank::reset() zeroes, for state that an abandoned exchange leaves out of step.
Buffer allocate_resettable(Rank& rank, std::size_t bytes);

// Whether another rank of its group is on its card.
bool shares_device(const Rank& rank) noexcept;
const TransportOptions& transport_options(const Rank& rank) noexcept;
// For when mapped memory turns out not to work: Rank::share() throws `reason` from now on.
void stop_sharing(Rank& rank, const std::string& reason);

// What the hungriest step primed so far needs.
std::size_t scratch_pool_bytes(const Rank& rank) noexcept;
// Counts memory from elsewhere as the rank's, until the result is released. Any thread may call it.
std::shared_ptr<void> count_memory(const Rank& rank, Purpose purpose, std::size_t bytes);
// Whether a graph of the caller's, whose replays nothing here can refuse, uses part of `buffer`.
bool is_in_adopted_graph(const Rank& rank, const Buffer& buffer);

}  // namespace draftgraph
