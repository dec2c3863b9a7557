#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "draftgraph/driver.hpp"
#include "draftgraph/memory_use.hpp"

namespace draftgraph {

// Counts what is held on each of a driver's devices. Thread-safe.
class MemoryLedger : public std::enable_shared_from_this<MemoryLedger> {
 public:
  static MemoryLedger& of(const Driver& driver) noexcept { return *driver.ledger_; }

  // Counted until the result is released.
  std::shared_ptr<void> charge(int device, Purpose purpose, std::size_t bytes);
  MemoryUse read(int device);
  void reset_peak(int device);

 private:
  std::mutex mutex_;
  std::map<int, MemoryUse> devices_;
};

}  // namespace draftgraph
