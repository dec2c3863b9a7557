#include "check/allocations.hpp"

#include <algorithm>

#include "check/parameters.hpp"
#include "rules/wording.hpp"

namespace draftgraph::check {

rules::MemoryRecord Allocation::record() const {
  const bool is_on_host = memory == Memory::Pinned || memory == Memory::Registered;
  return {
      rules::wording::allocation(number, bytes, is_on_host ? std::nullopt : std::optional(device)),
      memory == Memory::Registered, made_at, freed_at};
}

void Allocations::add(Observation& observation) {
  const DriverCall& call = observation.call();
  if (call.bytes == 0) return;
  // Whatever was here went unseen, with its context or its pool.
  live_.erase(live_.lower_bound(call.address), live_.lower_bound(call.address + call.bytes));
  live_[call.address] = std::make_shared<Allocation>(
      Allocation{++count_, call.memory, call.device, call.address, call.bytes, observation.site()});
}

// One call can unmap many mappings. A free has no size.
bool Allocations::release(Observation& observation) {
  const DriverCall& call = observation.call();
  const Address end = call.address + std::max<std::uint64_t>(call.bytes, 1);
  bool was_in_use = false;
  for (auto entry = live_.lower_bound(call.address); entry != live_.end() && entry->first < end;
       entry = live_.erase(entry)) {
    entry->second->freed_at = observation.site();
    // A mapping may stand in for an earlier one that is in use.
    was_in_use |= entry->second.use_count() > 1 || entry->second->memory == Memory::Mapped;
  }
  return was_in_use;
}

std::shared_ptr<const Allocation> Allocations::at(Address address) const {
  auto entry = live_.upper_bound(address);
  if (entry == live_.begin()) return nullptr;
  --entry;
  return address - entry->first < entry->second->bytes ? entry->second : nullptr;
}

std::vector<Use> Allocations::uses_of(const Node& node) const {
  std::vector<Use> uses;
  const auto add = [&](Address address, bool is_member) {
    const std::shared_ptr<const Allocation> allocation = at(address);
    if (!allocation || (is_member && !is_pointer_into(allocation->start, address))) return;
    if (std::ranges::find(uses, allocation, &Use::allocation) == uses.end()) {
      uses.push_back({address, allocation});
    }
  };
  for (const Address address : node.addresses) add(address, false);
  for (const Address member : node.members) add(member, true);
  return uses;
}

// Unmapping an address and mapping it again is how memory is lent out from under a graph safely.
bool Allocations::is_stale(const Use& use) const {
  if (use.allocation->freed_at == nullptr) return false;
  if (use.allocation->memory != Memory::Mapped) return true;
  const std::shared_ptr<const Allocation> now = at(use.address);
  return !now || now->memory != Memory::Mapped;
}

}  // namespace draftgraph::check
