#pragma once

#include "core/call.hpp"
#include "memory/address_space.hpp"

namespace draftgraph::mock {

// Judges uses of memory: their lifetimes, their mappings and their order.
class AccessChecker {
 public:
  AccessChecker(const AddressSpace& memory, Reporter& reporter)
      : memory_(memory), reporter_(reporter) {}

  // When the host issues the work.
  void check_issue(const Work& work, const CallSite* replayed_at);
  // When the work runs, after all that `clock` covers. False if the memory is gone.
  bool check_use(const Accessor& accessor, const Use& use, const VectorClock& clock);
  // When the host frees memory on the spot.
  void check_free(const AllocationPtr& allocation, const VectorClock& host);

 private:
  void report_stale(const Label& label, const CallSite* replayed_at, const Allocation& allocation,
                    std::string_view problem);
  void report_race(const Accessor& accessor, const Use& use, const Conflict& conflict);

  const AddressSpace& memory_;
  Reporter& reporter_;
};

}  // namespace draftgraph::mock
