#include "memory/memory_ledger.hpp"

#include <algorithm>
#include <array>

#include "draftgraph/internal/fork.hpp"

namespace draftgraph {
namespace {

auto figures_for(Purpose purpose) {
  constexpr std::array kByPurpose{&MemoryBytes::weights, &MemoryBytes::kv, &MemoryBytes::graphs,
                                  &MemoryBytes::scratch};
  return std::array{kByPurpose.at(static_cast<std::size_t>(purpose)), &MemoryBytes::total};
}

}  // namespace

Driver::Driver() : ledger_(std::make_shared<MemoryLedger>()), process_(this_process()) {}

std::shared_ptr<void> MemoryLedger::charge(int device, Purpose purpose, std::size_t bytes) {
  const auto figures = figures_for(purpose);
  std::unique_lock lock(mutex_);
  MemoryUse& use = devices_[device];
  for (const auto figure : figures) {
    use.peak.*figure = std::max(use.peak.*figure, use.current.*figure += bytes);
  }
  lock.unlock();
  return {&use, [ledger = shared_from_this(), figures, bytes](MemoryUse* charged) {
            const std::scoped_lock refunding(ledger->mutex_);
            for (const auto figure : figures) charged->current.*figure -= bytes;
          }};
}

MemoryUse MemoryLedger::read(int device) {
  const std::scoped_lock lock(mutex_);
  return devices_[device];
}

void MemoryLedger::reset_peak(int device) {
  const std::scoped_lock lock(mutex_);
  devices_[device].peak = devices_[device].current;
}

}  // namespace draftgraph
