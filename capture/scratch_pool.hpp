#pragma once

#include <cstddef>
#include <cstdint>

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
  // A step lasts as long as its outermost scope. Each has a number of its own, which is not zero.
  std::size_t open_scope() noexcept;
  void close_scope(std::size_t mark) noexcept;
  std::uint64_t step() const noexcept { return step_; }

 private:
  Rank& rank_;
  Buffer memory_;
  std::size_t used_ = 0;
  int scopes_ = 0;
  std::uint64_t step_ = 0;
};

}  // namespace draftgraph
