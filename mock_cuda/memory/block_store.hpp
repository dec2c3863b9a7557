#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <vector>

#include "memory/allocation.hpp"

namespace draftgraph::mock {

// The host memory behind virtual devices. Like CUDA it hands a freed address straight out again.
// It unmaps nothing, so work that uses freed memory cannot crash the program.
class BlockStore {
 public:
  using Arena = std::pair<AllocationKind, int>;  // addresses stay with one kind and device

  BlockStore() = default;
  ~BlockStore();
  BlockStore(const BlockStore&) = delete;
  BlockStore& operator=(const BlockStore&) = delete;

  // Null if the host has no room.
  std::byte* take(Arena arena, std::size_t bytes);
  void give_back(Arena arena, std::byte* block, std::size_t bytes);
  // Loses what a block holds.
  static void scramble(std::byte* block, std::size_t bytes);

 private:
  std::map<std::pair<Arena, std::size_t>, std::deque<std::byte*>> free_;  // by capacity too
  std::vector<std::pair<std::byte*, std::size_t>> all_;
  std::size_t taken_ = 0;
};

}  // namespace draftgraph::mock
