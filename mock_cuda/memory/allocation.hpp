#pragma once

#include <cstddef>
#include <string>

#include "memory/access_history.hpp"

namespace draftgraph::mock {

enum class AllocationKind : std::uint8_t {
  Device,
  Managed,
  Ordered,  // allocated in stream order
  InGraph,  // by a graph, anew on each replay, always at one address
  Pinned,
  Registered,
  Foreign,  // stands for all the memory that the model did not hand out
};

struct Allocation {
  AllocationKind kind = AllocationKind::Device;
  int device = 0;
  std::byte* base = nullptr;
  std::size_t size = 0;
  int number = 0;
  const CallSite* made_at = nullptr;
  const CallSite* freed_at = nullptr;
  // Stream-ordered memory comes and goes twice: when the host asks, and when the stream gets there.
  bool held = false;
  int lives = 0;  // allocations run less frees run; below zero if a free overtook its allocation
  bool reserved = false;  // the address is kept: by a graph between replays, or to be mapped
  AccessHistory history;

  bool is_present() const { return lives > 0; }
  const std::byte* end() const { return base + size; }
  bool is_on_host() const { return kind >= AllocationKind::Pinned; }
  bool is_visible_to_host() const { return is_on_host() || kind == AllocationKind::Managed; }
  bool is_pooled() const {
    return kind == AllocationKind::Ordered || kind == AllocationKind::InGraph;
  }

  std::string text() const {
    if (kind == AllocationKind::Foreign) return "memory from outside CUDA";
    return wording::allocation(number, size, is_on_host() ? std::nullopt : std::optional(device));
  }
};

using AllocationPtr = std::shared_ptr<Allocation>;

}  // namespace draftgraph::mock
