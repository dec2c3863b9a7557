// The memory that the driver has handed to a watched program.
#pragma once

#include <map>
#include <memory>

#include "check/observation.hpp"
#include "rules/replayed.hpp"

namespace draftgraph::check {

struct Allocation {
  int number = 0;
  Memory memory = Memory::Device;
  int device = 0;
  Address start = 0;
  std::uint64_t bytes = 0;
  const rules::CallSite* made_at = nullptr;
  const rules::CallSite* freed_at = nullptr;

  rules::MemoryRecord record() const;
};

// An address, with the allocation that it was in when the work was recorded.
struct Use {
  Address address = 0;
  std::shared_ptr<const Allocation> allocation;
};

class Allocations {
 public:
  void add(Observation& observation);
  // Returns whether any use may have gone stale.
  bool release(Observation& observation);

  // One for each allocation that the node points into.
  std::vector<Use> uses_of(const Node& node) const;
  bool is_stale(const Use& use) const;

 private:
  std::shared_ptr<const Allocation> at(Address address) const;

  std::map<Address, std::shared_ptr<Allocation>> live_;
  int count_ = 0;
};

}  // namespace draftgraph::check
