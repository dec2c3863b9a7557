#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "draftgraph/buffer.hpp"

namespace draftgraph {

class Rank;

// A rank's one scratch area, handed out as a stack. Every step starts from the bottom, so the pool
// is as large as the hungriest step and no larger.
class ScratchPool {
 public:
  explicit ScratchPool(Rank& rank) : rank_(rank) {}

  // Growing replaces the memory. Graphs captured earlier keep the old memory alive.
  Buffer take(std::size_t bytes, bool may_grow);

  std::size_t size() const noexcept { return memory_.size(); }
  std::size_t mark() const noexcept { return used_; }
  void rewind(std::size_t mark) noexcept { used_ = std::min(used_, mark); }

  // Scratch belongs to the step of the newest Recorder, which has a number that is not zero.
  void open_step();
  void close_step() noexcept { steps_.pop_back(); }
  bool is_open(std::uint64_t step) const { return std::ranges::count(steps_, step) > 0; }
  // A graph is about to overwrite the pool, so whatever has been taken is lost.
  void forget_contents() noexcept;

 private:
  Rank& rank_;
  Buffer memory_;
  std::size_t used_ = 0;
  std::vector<std::uint64_t> steps_;
};

}  // namespace draftgraph
