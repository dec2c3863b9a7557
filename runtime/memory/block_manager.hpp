#pragma once

#include <cstdint>
#include <vector>

namespace draftgraph {

// Hands out the block numbers of a KV pool to request slots. Host only, and deterministic, so ranks
// that make the same calls hold the same tables.
class BlockManager {
 public:
  BlockManager(int blocks, int slots);

  int free_blocks() const noexcept { return static_cast<int>(free_.size()); }
  // Gives an empty slot `count` blocks. A refusal changes nothing.
  const std::vector<std::int32_t>& reserve(int slot, int count);
  void release(int slot);

 private:
  std::vector<std::int32_t>& blocks_of(int slot);

  std::vector<std::int32_t> free_;
  std::vector<std::vector<std::int32_t>> held_;
};

}  // namespace draftgraph
